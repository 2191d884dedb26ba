// For test_go_tables.c: calls that are inlined two deep.
package main

var total int

//go:noinline
func leaf() { total++ }

func inner() { leaf() }

func middle() { inner() }

//go:noinline
func outer() { middle() }

func main() { outer() }
