package file_test

import (
	"fmt"

	"github.com/warren/warren/topology/file"
)

func ExampleParse() {
	c, err := file.Parse("warren.yml", []byte(`
queues:
  billing:
    ttl: ${BILLING_TTL:24h}
`))
	fmt.Println(c.Topology.Queues["billing"].TTL, err)

	_, err = file.Parse("warren.yml", []byte(`
queues:
  billing:
    max-len: 1000
`))
	fmt.Println(err)
	// Output:
	// 24h0m0s <nil>
	// warren.yml:4: queues.billing.max-len: unknown key; the nearest valid key is "max-length"
}
