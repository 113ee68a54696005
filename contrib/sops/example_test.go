package sops_test

import (
	"context"
	"fmt"

	"github.com/davit/davit/contrib/sops"
)

// Text that is not encrypted is read too, and needs no sops program.
func ExampleDecodeValues() {
	text := []byte("replicas: 2")
	values, _, err := sops.DecodeValues(context.Background(), "values.yaml", text)
	fmt.Println(sops.Detect(text), values, err)
	// Output: false map[replicas:2] <nil>
}
