package cli

import (
	"slices"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/davit/davit/contrib/internal/hide"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/stack"
)

const (
	// maxNameLength is that of a release's name.
	maxNameLength = 53
	crdGroup      = "apiextensions.k8s.io"
)

func (a *app) templateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "template",
		Short: "Print what a source renders, without a cluster",
		Long: `Print what a source renders, without a cluster:

  1. Render SOURCE with the values, and check what can be checked offline.
  2. Print the objects of each stage as YAML documents, and then the hooks.

Secrets and decrypted values are printed as they are.`,
	}
	flags, write := newOfflineFlags(cmd, newSourceFlags(cmd)), newTemplateFlags(cmd)
	return a.onSource(cmd, func(s *session, name, location string) error {
		bundle, err := flags.render(s, name, location)
		if err == nil {
			write(s, bundle)
		}
		return err
	})
}

func (a *app) stackTemplateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "template",
		Short: "Print what the releases of a stack render, without a cluster",
		Long: `Print the objects of each release, after those of the releases that it needs, and then the hooks.

Secrets and decrypted values are printed as they are.`,
	}
	chosen, flags, write := newSelection(cmd), newOfflineFlags(cmd, newStackFileFlags(cmd)), newTemplateFlags(cmd)
	return a.onStackFiles(cmd, func(s *session, _ string, files []string) error {
		want, err := flags.loadStack(s, files, chosen.environment)
		if err == nil {
			err = flags.prepareInput(s)
		}
		if err != nil {
			return err
		}
		releases, err := want.Ordered(flags.in.Namespace, chosen.selectors...)
		all := &manifest.Bundle{}
		for _, r := range releases {
			flags.in.Name, flags.in.Namespace, flags.in.Values = r.Name, r.Namespace, r.Values
			bundle, err := flags.renderInput(s, r.Source)
			if err != nil {
				return errors.WithMessagef(err, "release %s", stack.ID{Cluster: r.Cluster, Namespace: r.Namespace, Name: r.Name})
			}
			all.Stages, all.Hooks = append(all.Stages, bundle.Stages...), append(all.Hooks, bundle.Hooks...)
		}
		if err == nil {
			write(s, all)
		}
		return err
	})
}

// newTemplateFlags adds the flags that leave parts of a rendering out, and returns what prints the rest.
func newTemplateFlags(cmd *cobra.Command) func(*session, *manifest.Bundle) {
	set := cmd.Flags()
	noHooks := set.Bool("no-hooks", false, "leave the hooks out")
	skipTests := set.Bool("skip-tests", true, "leave the tests out")
	skipCRDs := set.Bool("skip-crds", false, "leave the CRDs out")
	includeCRDs := set.Bool("include-crds", true, "print the CRDs")
	set.Bool("create-namespace", false, "has no effect, as in Helm")
	set.Lookup("include-crds").Hidden, set.Lookup("create-namespace").Hidden = true, true
	return func(s *session, bundle *manifest.Bundle) {
		objects := slices.DeleteFunc(slices.Clone(bundle.Objects()), func(o manifest.Object) bool {
			return (*skipCRDs || !*includeCRDs) && o.GroupVersionKind().GroupKind() == schema.GroupKind{Group: crdGroup, Kind: "CustomResourceDefinition"}
		})
		if !*skipTests {
			bundle.Hooks = withTests(bundle.Hooks, bundle.Tests)
		}
		if *noHooks {
			bundle.Hooks = nil
		}
		s.out.objects(objects, bundle.Hooks)
	}
}

// offlineFlags are the flags of a command that renders without a cluster.
type offlineFlags struct {
	*sourceFlags
	in     manifest.Input
	lookup []string
}

func newOfflineFlags(cmd *cobra.Command, source *sourceFlags) *offlineFlags {
	f, set := &offlineFlags{sourceFlags: source, in: manifest.Input{Revision: 1}}, cmd.Flags()
	set.StringVar(&f.in.ServerVersion, "kube-version", "", "the Kubernetes `version` to render for")
	set.StringSliceVarP(&f.in.APIVersions, "api-versions", "a", nil, "the `APIs` to render for besides the built-in ones, such as example.com/v1")
	set.BoolVar(&f.in.IsUpgrade, "is-upgrade", false, "render as for an upgrade")
	set.StringArrayVar(&f.lookup, "lookup", nil, "a `file` of objects for a chart's lookup to find, such as the output of kubectl get -o yaml")
	return f
}

func (f *offlineFlags) render(s *session, name, location string) (*manifest.Bundle, error) {
	if len(name) > maxNameLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, errors.Errorf("%q is not a valid release name: use up to %d lower-case letters, digits, dashes and dots", name, maxNameLength)
	}
	src, values, err := f.load(s, location)
	if err == nil {
		err = f.prepareInput(s)
	}
	if err != nil {
		return nil, err
	}
	f.in.Name, f.in.Values = name, values
	return f.renderInput(s, src)
}

// prepareInput fills in what the input knows of the cluster.
func (f *offlineFlags) prepareInput(s *session) (err error) {
	in := &f.in
	if in.APIVersions != nil {
		in.APIVersions = append(each(scheme.Scheme.PrioritizedVersionsAllGroups(), schema.GroupVersion.String), append(in.APIVersions, crdGroup+"/v1")...)
	}
	if in.Namespace, err = s.currentNamespace(); err != nil {
		in.Namespace = "default"
		s.progress.Warn("rendering for namespace default: " + err.Error())
	}
	for _, path := range f.lookup {
		file, data, err := s.read(path)
		if err != nil {
			return errors.WithMessage(err, "--lookup")
		}
		objects, _, err := manifest.Parse(file, data, manifest.WithServerFields(true))
		if err != nil {
			return errors.WithMessage(err, "--lookup")
		}
		in.Lookup = append(in.Lookup, objects...)
	}
	return nil
}

func (f *offlineFlags) renderInput(s *session, src manifest.Source) (*manifest.Bundle, error) {
	ctx, cancel := s.bounded()
	defer cancel()
	bundle, err := manifest.Render(ctx, src, f.in)
	if err != nil {
		return nil, hide.MarkedIn(err, f.in.Values)
	}
	for _, warning := range bundle.Warnings {
		f.warn(s, warning)
	}
	return bundle, nil
}

func (f *offlineFlags) warn(s *session, warning string) {
	s.progress.Warn(hide.Marked(warning, f.in.Values))
}
