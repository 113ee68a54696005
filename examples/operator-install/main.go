// Operator-install drives a product's operator through an install that fails and recovers, and an uninstall.
// The operator is a stand-in that runs in this process. Its CRD is removed at the end.
//
//	go run ./examples/operator-install                             # on a test cluster that it starts
//	go run ./examples/operator-install -kubeconfig ~/.kube/config  # on yours, in a new namespace that it deletes
package main

import "github.com/davit/davit/examples/internal/demo"

func main() { demo.Main(tour) }
