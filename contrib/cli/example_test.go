package cli_test

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/manifest"
)

// A vendor's program gains "acme server install", "acme server upgrade" and the rest, for its own manifests.
func Example() {
	server := manifest.YAML([]byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: server}}")) // or manifest.FS of an embed.FS

	root := &cobra.Command{Use: "acme"}
	root.AddCommand(cli.New(
		cli.WithName("server"), cli.WithRelease("acme"), cli.WithNamespace("acme-system"), cli.WithSource(server),
		cli.WithDeployOptions(davit.WithCreateNamespace(true), davit.WithAtomic(true)),
	))

	root.SetArgs([]string{"server", "template"})
	fmt.Println("exit status", cli.ExitCode(root.ExecuteContext(context.Background())))
	// Output:
	// ---
	// # Source: <input>
	// apiVersion: v1
	// kind: ConfigMap
	// metadata:
	//   name: server
	// exit status 0
}
