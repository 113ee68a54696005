// Migrate moves a product's API to another group, while the workloads of its users keep running.
//
//	go run ./examples/migrate                             # on a test cluster that it starts
//	go run ./examples/migrate -kubeconfig ~/.kube/config  # on yours, from which it removes all that it made
package main

import "github.com/davit/davit/examples/internal/demo"

func main() { demo.Main(tour) }
