package testcluster

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/retry"
)

// Shared is one cluster for all tests of a package, started on first use. TestMain stops it.
type Shared struct {
	// Options are those of the cluster.
	Options []Option

	once    sync.Once
	cluster *Cluster
	err     error
}

func (s *Shared) get() (*Cluster, error) {
	s.once.Do(func() { s.cluster, s.err = Start(context.Background(), s.Options...) })
	return s.cluster, s.err
}

// Get returns the cluster, or fails the test.
func (s *Shared) Get(t testing.TB) *Cluster {
	t.Helper()
	c, err := s.get()
	check(t, err)
	return c
}

// Must returns the cluster, or panics. It is for Examples.
func (s *Shared) Must() *Cluster {
	c, err := s.get()
	if err != nil {
		panic(err)
	}
	return c
}

// Stop stops the cluster if it was started.
func (s *Shared) Stop() {
	s.once.Do(func() { s.err = errors.New("the shared test cluster was stopped") })
	if s.cluster != nil {
		s.cluster.Stop()
	}
}

// New starts a cluster that ends with the test.
func New(t testing.TB, opts ...Option) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), opts...)
	check(t, err)
	t.Cleanup(c.Stop)
	return c
}

// Namespace makes a namespace, named after the test, that is ready for pods.
// It is not deleted afterwards: that would cost more than most tests do.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(t.Name()), "-")
	name = strings.TrimLeft(name[:min(len(name), 30)]+"-"+rand.String(6), "-")
	_, err := c.Typed.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	check(t, err)
	check(t, c.awaitNamespace(t.Context(), name))
	return name
}

// awaitNamespace waits for what the cluster puts into a namespace by itself, so that a test sees no late arrival.
func (c *Cluster) awaitNamespace(ctx context.Context, name string) error {
	core := c.Typed.CoreV1()
	return errors.Wrapf(poll(ctx, func() error {
		if c.options.bare {
			_, err := core.Namespaces().Get(ctx, name, metav1.GetOptions{})
			return err
		}
		if _, err := core.ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{}); err != nil {
			return err
		}
		_, err := core.ConfigMaps(name).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		return err
	}), "waiting for namespace %s", name)
}

// Kubeconfig writes the administrator's kubeconfig and returns its path. Its users get no pod logs.
func (c *Cluster) Kubeconfig(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, c.plane.writeKubeconfig(path))
	return path
}

// User returns the configuration of a user who has no rights until the test binds a role.
func (c *Cluster) User(t testing.TB, name string, groups ...string) *rest.Config {
	t.Helper()
	user, err := c.plane.user(name, groups...)
	check(t, err)
	return c.withLogs(user.Config())
}

// Eventually waits until done reports true, and fails the test after two minutes.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	notYet := errors.Errorf("gave up waiting for %s", what)
	check(t, poll(context.Background(), func() error {
		if done() {
			return nil
		}
		return notYet
	}))
}

// poll calls f until it succeeds, and otherwise returns its last error.
func poll(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, 100*time.Millisecond) {
		if err := f(); err == nil || retry.Sleep(ctx, delay) != nil {
			return err
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
