// Undo takes a StatefulSet back from a rollout that is stuck, and shows what that means for its release.
//
//	go run ./examples/undo                             # on a test cluster that it starts
//	go run ./examples/undo -kubeconfig ~/.kube/config  # on yours, in a new namespace that it deletes
package main

import "github.com/davit/davit/examples/internal/demo"

func main() { demo.Main(tour) }
