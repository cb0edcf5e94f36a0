// Package compat checks the two promises that Warren makes to the users of a
// release: the code in that release's manual still compiles, and what that
// release stored still opens.
//
// Each release has a directory under testdata. Its files record the past, so a
// failing test is never mended by editing them.
package compat
