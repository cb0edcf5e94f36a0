// Package shared carries three unexported functions from package broker to package
// brokerkit, which gives them their types. It cannot name those types itself,
// because package broker imports it.
package shared

// Package broker sets these as it is initialised.
var (
	Apply   any
	Prepare any
	Arrive  any
)
