// Package e2e tests the built binary as a user would: in a scratch git
// repository, with its own local state and none of the caller's variables.
//
// The binary is built once per run, or taken from CIRESK_TEST_BINARY. With
// CIRESK_TEST_LONG set, the tests of limits use their full sizes.
package e2e
