// Backup saves a release to an encrypted folder, uninstalls it, restores it, and rolls it back.
//
//	go run ./examples/backup                             # on a test cluster that it starts
//	go run ./examples/backup -kubeconfig ~/.kube/config  # on yours, from which it removes all that it made
package main

import "github.com/davit/davit/examples/internal/demo"

func main() { demo.Main(tour) }
