package drivertest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/internal/testservers"
	"github.com/davit/davit/contrib/postgres"
	"github.com/davit/davit/contrib/s3"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

var (
	env     = testcluster.Shared{Options: []testcluster.Option{testcluster.WithoutControllers()}}
	servers testservers.Shared
)

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	servers.Stop()
	os.Exit(code)
}

type variant struct {
	name string
	open func(*testing.T) storage.Driver
}

// variants returns each driver plain, and then each encrypted. Tests keep apart by their namespaces.
func variants() []variant {
	all := []variant{
		{"Secrets", func(t *testing.T) storage.Driver { return storage.Secrets(env.Get(t).Typed) }},
		{"ConfigMaps", func(t *testing.T) storage.Driver { return storage.ConfigMaps(env.Get(t).Typed) }},
		{"Memory", func(*testing.T) storage.Driver { return storage.Memory() }},
		{"Dir", func(t *testing.T) storage.Driver { return storage.Dir(t.TempDir()) }},
		{"PostgreSQL", func(t *testing.T) storage.Driver { return openPostgres(t, servers.Postgres(t)) }},
		{"S3", func(t *testing.T) storage.Driver {
			driver, err := s3.Open(t.Context(), servers.S3(t).URL("records"))
			require.NoError(t, err)
			t.Cleanup(func() { _ = driver.Close() })
			return driver
		}},
	}
	for _, plain := range all {
		all = append(all, variant{"encrypted " + plain.name, func(t *testing.T) storage.Driver {
			cipher, err := storage.AESGCM(bytes.Repeat([]byte{7}, 32))
			require.NoError(t, err)
			return storage.Encrypted(plain.open(t), cipher)
		}})
	}
	return all
}

func openPostgres(t *testing.T, server *testservers.Postgres) storage.Driver {
	t.Helper()
	driver, err := postgres.Open(t.Context(), server.URL(""))
	require.NoError(t, err)
	t.Cleanup(func() { _ = driver.Close() })
	return driver
}

// together runs n subtests, up to width at once. They mostly wait, so t.Parallel's one per core is too few.
func together(t *testing.T, n, width int, name func(int) string, test func(*testing.T, int)) {
	t.Helper()
	var all sync.WaitGroup
	slots := make(chan struct{}, width)
	for i := range n {
		slots <- struct{}{}
		all.Go(func() {
			defer func() { <-slots }()
			t.Run(name(i), func(t *testing.T) { test(t, i) })
		})
	}
	all.Wait()
}

func onEachDriver(t *testing.T, test func(t *testing.T, i int, driver storage.Driver)) {
	t.Helper()
	all := variants()
	together(t, len(all), 4, func(i int) string { return all[i].name }, func(t *testing.T, i int) { test(t, i, all[i].open(t)) })
}

// app is a small release whose versions differ by an update, a creation and a deletion.
type app struct {
	key    release.Key
	driver storage.Driver
	client *davit.Client
	// next is the version to upgrade to.
	next int
}

func newClient(t *testing.T, cfg *rest.Config, driver storage.Driver, opts ...davit.ClientOption) *davit.Client {
	t.Helper()
	client, err := davit.New(cfg, append(opts, davit.WithStorage(driver))...)
	require.NoError(t, err)
	return client
}

// installed returns the application at version 1, in a namespace of its own.
func installed(t *testing.T, driver storage.Driver, opts ...davit.ClientOption) app {
	t.Helper()
	cluster := env.Get(t)
	a := app{release.Key{Namespace: cluster.Namespace(t), Name: "web"}, driver, newClient(t, cluster.Config(), driver, opts...), 2}
	_, err := install.New(a.client).Install(t.Context(), a.key, version(1))
	require.NoError(t, err)
	return a
}

func contents(n int) map[string]string {
	return map[string]string{"common": fmt.Sprint(n), fmt.Sprint("only-", n): fmt.Sprint(n)}
}

func version(n int) manifest.Source {
	var objects []runtime.Object
	for name, value := range contents(n) {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web"}}
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"version": value}})
	}
	slices.SortFunc(objects, func(a, b runtime.Object) int {
		return strings.Compare(a.(metav1.Object).GetName(), b.(metav1.Object).GetName())
	})
	return manifest.Objects(objects...)
}

func (a app) upgrade(ctx context.Context, client *davit.Client, opts ...upgrade.Option) error {
	_, err := upgrade.New(client).Upgrade(ctx, a.key, version(a.next), opts...)
	return err
}

// live reads the application's objects without davit.
func (a app) live(t *testing.T) map[string]string {
	t.Helper()
	list, err := env.Get(t).Typed.CoreV1().ConfigMaps(a.key.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=web"})
	require.NoError(t, err)
	found := map[string]string{}
	for _, item := range list.Items {
		found[item.Name] = item.Data["version"]
	}
	return found
}

func (a app) entries(t *testing.T, bucket string) (names []string) {
	t.Helper()
	entries, err := a.driver.List(t.Context(), storage.Query{Namespace: a.key.Namespace, Bucket: bucket, KeysOnly: true})
	require.NoError(t, err)
	for _, e := range entries {
		names = append(names, e.Key.Name)
	}
	return names
}

// isAt checks that the cluster holds exactly version n, and the storage an unlocked head and exactly its chunks.
func (a app) isAt(t *testing.T, n int) {
	t.Helper()
	assert.Equal(t, contents(n), a.live(t))
	history, err := a.client.History(t.Context(), a.key)
	require.NoError(t, err)
	for i, rev := range history {
		assert.Equal(t, i == len(history)-1, rev.Status == release.StatusDeployed, "revision %d is %s", rev.Revision, rev.Status)
		assert.NotEqual(t, release.StatusPending, rev.Status)
	}
	head, err := a.driver.Get(t.Context(), storage.Key{Namespace: a.key.Namespace, Bucket: "releases", Name: a.key.Name})
	require.NoError(t, err)
	assert.NotContains(t, string(head.Data), `"lock":`)
	named := sets.New[string]()
	for _, match := range regexp.MustCompile(`"name":"([^"]+)","sha256"`).FindAllStringSubmatch(string(head.Data), -1) {
		named.Insert(match[1])
	}
	require.NotEmpty(t, named)
	assert.ElementsMatch(t, named.UnsortedList(), a.entries(t, "release."+a.key.Name), "the chunks that the head names, and those stored")
}

// uninstall checks that nothing is left, in the cluster or in the storage.
func (a app) uninstall(t *testing.T) {
	t.Helper()
	_, err := install.New(a.client).Uninstall(t.Context(), a.key)
	require.NoError(t, err)
	assert.Empty(t, a.live(t))
	assert.Empty(t, a.entries(t, "releases"))
	assert.Empty(t, a.entries(t, "release."+a.key.Name))
}
