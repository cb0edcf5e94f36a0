// Package faults holds the tests that break the network, the broker and the
// service, and check that nothing is lost and nothing stalls. They start
// RabbitMQ nodes of their own. The short form takes a few minutes:
//
//	go run ./internal/cmd/test ./internal/faults
//
// The long form passes a million messages through two hundred faults, and then
// works off a backlog of a million:
//
//	go test ./internal/faults -v -timeout=1h -run=Long -long
//
// A run prints its seed, and -seed repeats its faults and the pauses between them.
package faults
