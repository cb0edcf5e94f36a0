package schema_test

import (
	"os"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology/file"
)

const dir = "../../../topology/file/"

func TestSchemaAndReaderAgree(t *testing.T) {
	compiled, err := jsonschema.NewCompiler().Compile(dir + "schema.json")
	rabbittest.Must(t, err)
	everything, err := os.ReadFile(dir + "testdata/everything.yml")
	rabbittest.Must(t, err)
	for text, valid := range map[string]bool{
		string(everything): true,
		`queues: {a: {ttl: "${T:PT5S}", durable: yes, max-length: "5"}}`: true,
		"x-base: {a: 1}\nenabled: off":                                   true,
		"queues: {a: {ttl: 5}}":                                          false,
		"queues: {a: {durable: maybe}}":                                  false,
		"queues: {a: {type: lazy}}":                                      false,
		"queues: {a: {size: 1}}":                                         false,
		"queues: [a]":                                                    false,
		"default-queue: {name: a}":                                       false,
	} {
		var document any
		rabbittest.Must(t, yaml.Unmarshal([]byte(text), &document))
		_, readErr := file.Parse("t.yml", []byte(text))
		if schemaErr := compiled.Validate(document); (schemaErr == nil) != valid || (readErr == nil) != valid {
			t.Errorf("%s\nwant valid = %v; the schema says %v, and the reader %v", text, valid, schemaErr, readErr)
		}
	}
}
