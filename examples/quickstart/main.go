// Quickstart installs an embedded application, upgrades it, shows a bad upgrade failing with its cause, rolls
// back and prints the history.
//
//	go run ./examples/quickstart                             # on a test cluster that it starts
//	go run ./examples/quickstart -kubeconfig ~/.kube/config  # on yours, in a new namespace that it deletes
package main

import "github.com/davit/davit/examples/internal/demo"

func main() { demo.Main(tour) }
