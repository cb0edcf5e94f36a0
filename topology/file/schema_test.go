package file

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

type schema struct {
	Ref                  string `json:"$ref"`
	Description          string
	Properties           map[string]*schema
	AdditionalProperties json.RawMessage
	PropertyNames        struct{ Not struct{ Const string } }
	Defs                 map[string]*schema `json:"$defs"`
}

func TestSchemaListsExactlyTheAcceptedKeys(t *testing.T) {
	data, err := os.ReadFile("schema.json")
	rabbittest.Must(t, err)
	var root schema
	rabbittest.Must(t, json.Unmarshal(data, &root))

	var compare func(path string, s *schema, target any)
	compare = func(path string, s *schema, target any) {
		kind, barred := strings.TrimPrefix(s.Ref, "#/$defs/"), s.PropertyNames.Not.Const
		if kind != "" {
			s = root.Defs[kind]
		}
		want := ""
		switch target := target.(type) {
		case keys:
			listed := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Properties)), func(key string) bool { return key == barred })
			if accepted := slices.Sorted(maps.Keys(target)); !slices.Equal(listed, accepted) || string(s.AdditionalProperties) != "false" {
				t.Fatalf("%s: the schema has %v, and the reader %v", path, listed, accepted)
			}
			for key, inner := range target {
				compare(path+"."+key, s.Properties[key], inner)
			}
		case entries:
			var entry schema
			rabbittest.Must(t, json.Unmarshal(s.AdditionalProperties, &entry))
			target("id", func(k keys) { compare(path+".id", &entry, k) })
		case **bool:
			want = "flag"
		case *int:
			want = "integer"
		case *topology.Arguments:
			want = "arguments"
		}
		if want != "" && kind != want {
			t.Errorf("%s: the schema says %q, want %q", path, kind, want)
		}
	}
	compare("", &root, new(document).keys())
}

func TestEveryTopologyFieldHasAKey(t *testing.T) {
	var leaves func(any) int
	leaves = func(target any) (n int) {
		block, ok := target.(keys)
		for _, inner := range block {
			n += leaves(inner)
		}
		if !ok {
			return 1
		}
		return n
	}
	var fields func(reflect.Type) int
	fields = func(typ reflect.Type) (n int) {
		if typ.Kind() != reflect.Struct {
			return 1
		}
		for field := range typ.Fields() {
			n += fields(field.Type)
		}
		return n
	}
	const switches, templates, info = 3, 3, 1 // templates have no name
	for typ, keys := range map[reflect.Type]int{
		reflect.TypeFor[topology.Config]():  leaves(new(document).keys()) - switches + templates - info,
		reflect.TypeFor[topology.Binding](): leaves(bindingKeys(new(topology.Binding))),
	} {
		if fields(typ) != keys {
			t.Errorf("%v has %d fields and %d keys", typ, fields(typ), keys)
		}
	}
}
