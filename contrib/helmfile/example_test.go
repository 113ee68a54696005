package helmfile_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/davit/davit/contrib/helmfile"
)

func ExampleLoad() {
	s, warnings, err := helmfile.Load(context.Background(), []string{"testdata/shop"},
		helmfile.WithEnvironment("production"), helmfile.WithVariables(os.Environ()))
	if err != nil {
		log.Fatal(err)
	}
	for _, warning := range warnings {
		log.Print(warning)
	}
	for _, r := range s.Releases {
		fmt.Println(r.Namespace, r.Name, r.Needs, r.Values)
	}
	// Output:
	// data db [] map[]
	// shop web [data/db] map[replicas:3]
}
