//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	volumes "github.com/davit/davit/backup/volume"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// mortal is a process that dies right before one of its steps: a write to the cluster or to the storage, a command in a pod,
// or a report of bytes, which comes in the middle of a stream. From then on nothing of it gets through.
type mortal struct {
	storage.Driver
	fatal func(step string) bool
	kill  context.CancelFunc

	mu   sync.Mutex
	dead bool
	// states has the last state of each head, since the renewal of a lock is no step.
	states map[storage.Key]string
	// last is the last write to the cluster. On a busy machine the lock lapses, and a write is sent again.
	last string
}

func (m *mortal) step(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dead = m.dead || (name != "" && m.fatal(name)); m.dead {
		m.kill()
		return faults.ErrDead
	}
	return nil
}

func (m *mortal) Put(ctx context.Context, e storage.Entry) (string, error) {
	name := ""
	if _, state, isHead := bytes.Cut(e.Data, []byte(`"state":`)); isHead || e.Key.Bucket == "packs" {
		m.mu.Lock()
		if m.states[e.Key] != string(state) || !isHead {
			m.states[e.Key], name = string(state), "store in "+e.Key.Bucket
		}
		m.mu.Unlock()
	}
	if err := m.step(name); err != nil {
		return "", err
	}
	return m.Driver.Put(ctx, e)
}

func (m *mortal) Delete(ctx context.Context, key storage.Key, version string) error {
	if err := m.step(""); err != nil {
		return err
	}
	return m.Driver.Delete(ctx, key, version)
}

func (m *mortal) request(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	name := ""
	if r := faults.Describe(req); r.Write && (r.Method != http.MethodPut || !strings.Contains(r.Path, "/davit.")) {
		whole := []byte(r.String())
		if req.GetBody != nil {
			body, _ := req.GetBody()
			text, _ := io.ReadAll(body)
			whole = append(whole, text...)
		}
		m.mu.Lock()
		if m.last != string(whole) {
			m.last, name = string(whole), r.Method+" "+path.Base(r.Path)
		}
		m.mu.Unlock()
	}
	if err := m.step(name); err != nil {
		return nil, err
	}
	return next.RoundTrip(req)
}

// killed runs a call in a process that dies at the first step that fatal accepts, and reports whether it did.
func (v *vault) killed(fatal func(step string) bool, call func(context.Context, *vault) error, opts ...davit.ClientOption) bool {
	v.Helper()
	ctx, kill := context.WithCancel(v.Context())
	defer kill()
	m := &mortal{Driver: v.store, fatal: fatal, kill: kill, states: map[storage.Key]string{}}
	cfg, _ := faults.Wrap(v.config, m.request)
	s := *v.site
	var err error
	s.client, err = davit.New(cfg, append(append(quick(), davit.WithLockTTL(3*time.Second), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventBytes && !strings.HasPrefix(e.Message, "verified") {
			_ = m.step("bytes: " + e.Message)
		}
	})), opts...)...)
	require.NoError(v, err)
	if err := call(ctx, &vault{&s, m}); ctx.Err() == nil {
		require.NoError(v, err)
		return false
	}
	return true
}

// atEachStep shares the steps of a call out among some sites. try returns false once the call has outlived its step.
func atEachStep(t *testing.T, lanes int, try func(v *vault, files string, fatal func(string) bool) bool) {
	t.Parallel()
	for lane := range lanes {
		t.Run(fmt.Sprint(lane), func(t *testing.T) {
			v := beginVault(t)
			v.must(v.deploy(v.source(database(podSpec(keeper()), "", deleting))))
			v.sh("db-0", "cd /data; mkdir folder; head -c 1000000 /dev/urandom >folder/big; ln -s folder/big link")
			for k, files := lane+1, v.files(); ; k += lanes {
				steps := 0
				if !try(v, files, func(step string) bool {
					if steps++; steps == k {
						t.Logf("killed before step %d: %s", k, step)
					}
					return steps == k
				}) {
					require.Greater(t, k, 2*lanes, "it has too few steps")
					return
				}
			}
		})
	}
}

func saveStopped(ctx context.Context, v *vault) error {
	_, err := v.backup(volumes.Stopped).Save(ctx, backup.Release(v.key))
	return err
}

func TestSaveIsKilledAtEachStep(t *testing.T) {
	atEachStep(t, 3, func(v *vault, files string, fatal func(string) bool) bool {
		claim := v.claimUID()
		require.NoError(v, v.backup(volumes.RestoreOnly).Delete(v.Context())) // so that every save stores its packs
		killed := v.killed(fatal, saveStopped)
		if killed {
			require.NoError(v, saveStopped(v.Context(), v))
		}
		require.Equal(v, claim, v.claimUID())
		require.Equal(v, files, v.files())
		v.requireTidy()
		info, err := v.backup(volumes.RestoreOnly).Verify(v.Context())
		require.NoError(v, err)
		require.Equal(v, []backup.VolumeInfo{{Namespace: v.key.Namespace, Claim: "data-db-0", Size: 1000000, Files: 4, Stopped: true}}, info.Volumes)
		if !killed {
			v.sh("db-0", "rm -r /data/*")
			_, err = v.backup(volumes.RestoreOnly).Restore(v.Context())
			require.NoError(v, err)
			require.Equal(v, files, v.files(), "an empty volume is filled with no option")
		}
		return killed
	})
}

// requireWholeOrStopped requires that the database is either not to run, or has one of these sets of files.
func (s *site) requireWholeOrStopped(whole ...string) {
	s.Helper()
	var files string
	testcluster.Eventually(s, "the database to be stopped, or to run", func() bool {
		set, err := s.typed.AppsV1().StatefulSets(s.key.Namespace).Get(s.Context(), "db", metav1.GetOptions{})
		if apierrors.IsNotFound(err) || (err == nil && *set.Spec.Replicas == 0) {
			files = whole[0]
			return true
		}
		files, err = s.trySh("db-0", listFiles)
		return err == nil
	})
	require.Contains(s, whole, files)
}

func (v *vault) saveOnce() {
	if exists, _ := v.backup(volumes.Live).Exists(v.Context()); !exists {
		v.save(volumes.Live)
	}
}

func TestRestoreOverDataIsKilledAtEachStep(t *testing.T) {
	atEachStep(t, 4, func(v *vault, files string, fatal func(string) bool) bool {
		v.saveOnce()
		claim, later := v.claimUID(), v.sh("db-0", "echo later >/data/later; echo changed >/data/folder/big; "+listFiles)
		restore := func(ctx context.Context, v *vault) error {
			_, err := v.backup(volumes.RestoreOnly).Restore(ctx, replacing()...)
			return err
		}
		killed := v.killed(fatal, restore)
		if killed {
			v.requireWholeOrStopped(files, later)
			require.NoError(v, restore(v.Context(), v))
		}
		require.Equal(v, claim, v.claimUID())
		require.Equal(v, files, v.files())
		v.requireTidy()
		return killed
	})
}

func TestRestoreIntoNothingIsKilledAtEachStep(t *testing.T) {
	atEachStep(t, 4, func(v *vault, files string, fatal func(string) bool) bool {
		v.saveOnce()
		there, mapping := v.elsewhere(fmt.Sprint(time.Now().UnixMilli() % 1e7))
		restore := func(ctx context.Context, v *vault) error {
			_, err := v.backup(volumes.RestoreOnly).Restore(ctx, mapping)
			return err
		}
		killed := there.killed(fatal, restore)
		if killed {
			there.requireWholeOrStopped(files)
			require.NoError(v, restore(v.Context(), there))
		}
		require.Equal(v, files, there.files())
		there.requireTidy()
		require.NoError(v, v.typed.CoreV1().Namespaces().Delete(v.Context(), there.key.Namespace, metav1.DeleteOptions{}))
		return killed
	})
}

func midStream(step string) bool { return strings.HasPrefix(step, "bytes") }

func TestAnyNextRunStartsWhatAKilledSaveHadStopped(t *testing.T) {
	v := beginVault(t)
	src := v.source(claim, workload("Deployment", "web", podSpec(keeper(), volume)))
	v.must(v.deploy(src))
	v.sh(v.pods("web")[0].Name, "echo data >/data/file")
	kill := func() {
		require.True(t, v.killed(midStream, saveStopped))
		require.Empty(t, v.pods("web"))
	}

	kill()
	drift, err := v.client.Drift(t.Context(), v.key)
	require.NoError(t, err)
	assert.Contains(t, strings.Join(drift.Warnings, "\n"), "web is held by a backup")
	// The manifest has no replicas, so applying it again would not help.
	assert.Equal(t, 1, v.must(v.deploy(src)).Release.Revision)
	assert.Len(t, v.pods("web"), 1)
	v.requireTidy()

	kill()
	plain := backup.New(v.client, release.Key{Namespace: "vault", Name: "plain"}, backup.WithStorage(storage.Memory()))
	_, err = plain.Save(t.Context(), backup.Namespace(v.key.Namespace))
	require.NoError(t, err)
	for obj, err := range plain.Objects(t.Context()) {
		require.NoError(t, err)
		assert.NotContains(t, obj.GetLabels(), "davit.dev/helper")
		if obj.GetKind() == "Deployment" {
			assert.EqualValues(t, 1, obj.Object["spec"].(map[string]any)["replicas"])
		}
	}
	v.requireTidy()
	assert.False(t, v.must(v.deploy(src)).Changed)
}

func TestNoUpgradeStartsAWorkloadOnHalfAVolume(t *testing.T) {
	v := beginVault(t)
	src := v.source(database(podSpec(keeper()), ""))
	v.must(v.deploy(src))
	v.sh("db-0", "head -c 1000000 /dev/urandom >/data/big")
	v.save(volumes.Live)
	there, mapping := v.elsewhere("b")
	for at, opts := range map[*vault][]backup.RestoreOption{v: replacing(), there: {mapping}} {
		require.True(t, at.killed(midStream, func(ctx context.Context, v *vault) error {
			_, err := v.backup(volumes.RestoreOnly).Restore(ctx, opts...)
			return err
		}))
		_, err := at.deploy(src)
		assert.ErrorContains(t, err, "repeat the restore")
		_, err = at.named("other", volumes.Live).Save(t.Context(), backup.Namespace(at.key.Namespace))
		assert.ErrorContains(t, err, "repeat the restore")
		assert.Empty(t, at.pods("db"))
	}
}

func TestHelperOfAKilledRunGoesAtItsDeadline(t *testing.T) {
	v := beginVault(t)
	v.must(v.deploy(v.source(database(podSpec(keeper()), ""))))
	helpers := func() int {
		pods, err := v.typed.CoreV1().Pods(v.key.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "davit.dev/helper"})
		require.NoError(t, err)
		return len(pods.Items)
	}
	require.True(t, v.killed(func(step string) bool { return step == "POST exec" }, func(ctx context.Context, v *vault) error {
		_, err := v.backup(volumes.Live).Save(ctx, backup.Release(v.key))
		return err
	}, davit.WithTimeout(90*time.Second)))
	require.Equal(t, 1, helpers())
	testcluster.Eventually(t, "the helper to go", func() bool { return helpers() == 0 })
}
