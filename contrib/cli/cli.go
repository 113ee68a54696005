// Package cli is davit's command line, as a cobra command that another program can mount under its own name.
//
// New returns the tree. Its streams are cobra's: set them with SetIn, SetOut and SetErr, on it or on a parent.
// Results go to the output and progress to the error stream. Cancelling the context given to ExecuteContext stops
// a run cleanly, and ExitCode turns the error into the process's status.
package cli

import (
	"maps"
	"slices"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/storage"
)

// ErrChanges is matched by the error of drift when it finds changes, and by that of plan, status and backup restore
// when --exit-code has something to report. They do not print it.
var ErrChanges = errors.New("there are changes")

// ExitCode returns the status for the error of a command: 0 for none, 2 for ErrChanges and otherwise 1.
func ExitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrChanges):
		return 2
	}
	return 1
}

// Option adapts the command to the program that mounts it.
type Option func(*app)

// app is what the commands of one tree share.
type app struct {
	name, release, namespace string
	// sources are the program's own, by the SOURCE that stands for each. The empty name is the default.
	sources       map[string]manifest.Source
	transformers  []manifest.Transformer
	config        func() (*rest.Config, error)
	storage       storage.Driver
	clientOptions []davit.ClientOption
	deployOptions []davit.DeployOption
	checks        []diagnose.CheckOption

	flags globalFlags
}

// WithName names the command. The default is "davit".
func WithName(name string) Option { return func(a *app) { a.name = name } }

// WithRelease names the release that is meant when NAME is left out.
func WithRelease(name string) Option { return func(a *app) { a.release = name } }

// WithNamespace sets the namespace that is used without --namespace, in place of the kubeconfig's.
func WithNamespace(name string) Option { return func(a *app) { a.namespace = name } }

// WithSource sets the source that is deployed when SOURCE is left out, such as embedded manifests.
func WithSource(src manifest.Source) Option { return WithNamedSource("", src) }

// WithNamedSource makes the SOURCE name stand for src. A path of that name is then written ./name.
func WithNamedSource(name string, src manifest.Source) Option {
	return func(a *app) { a.sources[name] = src }
}

// WithTransform applies the transformers to every source, the user's included.
func WithTransform(transformers ...manifest.Transformer) Option {
	return func(a *app) { a.transformers = append(a.transformers, transformers...) }
}

// WithConfig has load say which cluster to use, once flags are parsed and if one is needed.
// The command then reads no kubeconfig, and has no --kubeconfig and no --context.
func WithConfig(load func() (*rest.Config, error)) Option { return func(a *app) { a.config = load } }

// WithStorage sets where records are kept without --storage. Unlike davit.WithStorage, it works with --key-file.
func WithStorage(driver storage.Driver) Option { return func(a *app) { a.storage = driver } }

// WithClientOptions adds options for the client, and so for every command. A flag that the user gives overrides
// them. davit.WithEvents among them replaces the display of progress.
func WithClientOptions(opts ...davit.ClientOption) Option {
	return func(a *app) { a.clientOptions = append(a.clientOptions, opts...) }
}

// WithDeployOptions adds options for install, upgrade and plan, and for each other command that takes them.
// A flag that the user gives overrides them.
func WithDeployOptions(opts ...davit.DeployOption) Option {
	return func(a *app) { a.deployOptions = append(a.deployOptions, opts...) }
}

// New returns the command tree, for one execution. Execute it, or add it, or any of its Commands, to another.
func New(opts ...Option) *cobra.Command {
	a := &app{name: "davit", sources: map[string]manifest.Source{}}
	for _, o := range opts {
		if o != nil {
			o(a)
		}
	}
	root := group(a.name, "Install, upgrade, roll back and back up Kubernetes applications",
		a.installCommand(), a.upgradeCommand(), a.planCommand(), a.rollbackCommand(), a.uninstallCommand(), a.testCommand(), a.templateCommand(), a.imagesCommand(),
		a.checkCommand(), a.applyCommand(), a.purgeCommand(),
		a.listCommand(), a.statusCommand(), a.historyCommand(), a.driftCommand(), a.diagnoseCommand(), a.getCommand(),
		a.waitCommand(), a.undoCommand(), a.importCommand(), a.stackCommand(), a.backupCommand(), a.copyCommand(), a.repairCommand(), a.versionCommand(),
	)
	a.addGlobalFlags(root)
	return root
}

func (a *app) sourceNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.sources)), func(name string) bool { return name == "" })
}
