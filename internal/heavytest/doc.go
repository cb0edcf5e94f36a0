// Package heavytest holds the tests that need a large library, such as the one
// that drives a browser. It is a module of its own, so that the modules of
// Warren's users do not inherit those requirements.
package heavytest
