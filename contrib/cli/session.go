package cli

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/internal/terminal"
	"github.com/davit/davit/contrib/progress"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// session is one execution of a command.
type session struct {
	*app
	cmd      *cobra.Command
	ctx      context.Context
	out      *printer
	progress *progress.Display

	loader  clientcmd.ClientConfig
	cluster *kube.Cluster
	closers []func()
}

func (a *app) newSession(cmd *cobra.Command, stderr io.Writer) *session {
	// client-go would log each request that a signal cuts short, across the display.
	s := &session{app: a, cmd: cmd, ctx: klog.NewContext(cmp.Or(cmd.Context(), context.Background()), klog.Logger{})}
	s.progress = progress.New(s.ctx, stderr)
	// Both streams may be one terminal, so the live display has to go before a result is written.
	s.out = &printer{w: cmd.OutOrStdout(), format: a.flags.output, palette: terminal.PaletteFor(cmd.OutOrStdout()), before: s.progress.Stop}
	full, _ := cmd.Flags().GetBool("diff")
	s.out.full = full || cmd.CalledAs() == "diff"
	s.loader = a.kubeconfig()
	return s
}

func (a *app) kubeconfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing = a.flags.kubeconfig, false
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: a.flags.context})
}

func (s *session) close() {
	for _, disconnect := range s.closers {
		defer disconnect()
	}
	s.progress.Stop()
}

func (s *session) given(flag string) bool { return s.cmd.Flags().Changed(flag) }

// currentNamespace is that of the flag, the program or the kubeconfig's context.
func (s *session) currentNamespace() (string, error) {
	if s.flags.namespace != "" || s.config != nil {
		return cmp.Or(s.flags.namespace, s.namespace, "default"), nil
	}
	if s.flags.context != "" { // client-go takes an unknown context for no configuration at all
		file, err := s.loader.RawConfig()
		if err == nil && file.Contexts[s.flags.context] == nil {
			return "", errors.Errorf("the kubeconfig has no context %q", s.flags.context)
		}
	}
	namespace, _, err := s.loader.Namespace()
	if clientcmd.IsEmptyConfig(err) {
		return "default", nil
	}
	return namespace, errors.Wrap(err, "reading the kubeconfig")
}

func (s *session) restConfig() (*rest.Config, error) {
	if s.config != nil {
		return s.config()
	}
	cfg, err := s.loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: give --kubeconfig or --context, or set KUBECONFIG")
	}
	return cfg, errors.Wrap(err, "reading the kubeconfig")
}

// connect returns the cluster. It makes no request.
func (s *session) connect() (*kube.Cluster, error) {
	if s.cluster != nil {
		return s.cluster, nil
	}
	cfg, err := s.restConfig()
	if err != nil {
		return nil, err
	}
	s.cluster, err = kube.New(cfg)
	return s.cluster, err
}

// open returns the client, and the key of the release or backup of that name.
func (s *session) open(name string, opts ...davit.ClientOption) (*davit.Client, release.Key, error) {
	namespace, err := s.currentNamespace()
	if err != nil {
		return nil, release.Key{}, err
	}
	driver, err := s.openStorage(s.records())
	if err != nil {
		return nil, release.Key{}, err
	}
	client, err := s.newClient(driver, opts...)
	return client, release.Key{Namespace: namespace, Name: name}, err
}

// openToChange is open for a command that writes records, unless it is a dry run.
func (s *session) openToChange(name string, f *runFlags) (*davit.Client, release.Key, error) {
	client, key, err := s.open(name, only[davit.ClientOption](f.given())...)
	if err == nil && !f.dryRun {
		s.warnIfExposed("records", s.records())
	}
	return client, key, err
}

// newClient returns a client on driver, or on the default storage if that is nil.
func (s *session) newClient(driver storage.Driver, extra ...davit.ClientOption) (*davit.Client, error) {
	cluster, err := s.connect()
	if err != nil {
		return nil, err
	}
	opts := slices.Concat([]davit.ClientOption{davit.WithEvents(s.progress.Event)}, s.clientOptions,
		only[davit.ClientOption](slices.Concat(s.deployOptions, s.timeouts())), extra)
	if driver != nil {
		opts = append(opts, davit.WithStorage(driver))
	}
	if s.given("require-same-cluster") {
		opts = append(opts, davit.WithRequireSameCluster(s.flags.sameCluster))
	}
	if s.given("lock-ttl") {
		opts = append(opts, davit.WithLockTTL(s.flags.lockTTL))
	}
	if n, err := s.cmd.Flags().GetInt("history-max"); err == nil && s.given("history-max") {
		opts = append(opts, davit.WithMaxHistory(n))
	}
	return davit.NewForCluster(cluster, opts...)
}

func (s *session) timeouts() (opts []davit.DeployOption) {
	if s.given("timeout") {
		opts = append(opts, davit.WithTimeout(s.flags.timeout))
	}
	if s.given("lock-timeout") {
		opts = append(opts, davit.WithLockTimeout(s.flags.lockTimeout))
	}
	return opts
}

// options returns the options of a call: the program's, and over them the user's.
func (s *session) options(f *runFlags) []davit.DeployOption {
	return slices.Concat(s.deployOptions, s.timeouts(), f.given())
}

// bounded returns a context for work that the client's timeout does not cover.
func (s *session) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(s.ctx, s.flags.timeout, errors.WithMessagef(context.DeadlineExceeded, "after %s", s.flags.timeout))
}
