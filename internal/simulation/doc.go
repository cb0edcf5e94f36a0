// Package simulation tests the router's features in combination. It has only tests.
//
// Each seed draws a scenario: a queue, route options, messages that behave in
// different ways, and events such as pauses, outages and crashes. The scenario
// runs through the public API on the memory broker and a fake clock, and the
// record of every handler call is then checked against the router's promises.
//
// A seed fixes the scenario but not Go's scheduling, so a failure may take a few
// runs to repeat:
//
//	go test ./internal/simulation -run 'Simulation/seed=17$' -count 20 -v
//	go test ./internal/simulation -seeds 20000
package simulation
