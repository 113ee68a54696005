package upgrade_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

// noteUsers records whom the server took each new Stack from.
func noteUsers(users *sync.Map) faults.Hook {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		res, err := next.RoundTrip(req)
		if err == nil && res.StatusCode == http.StatusCreated && strings.HasSuffix(req.URL.Path, "/stacks") {
			var stack metav1.PartialObjectMetadata
			body, _ := req.GetBody()
			data, _ := io.ReadAll(body)
			_ = json.Unmarshal(data, &stack)
			users.Store(stack.Name, req.Header.Get("Impersonate-User"))
		}
		return res, err
	}
}

func (p *stackProduct) requireUsers(users *sync.Map, count int) {
	for i := range count {
		user, _ := users.Load(stackName(i))
		require.Equal(p, stackUser(i), user, stackName(i))
	}
}

// It is not parallel, since it searches every kind in the cluster for dependents.
func TestMigrateInOneGo(t *testing.T) {
	const count = 8
	p := newStackProduct(t, count)
	var users sync.Map
	cfg, requests := faults.Wrap(p.cluster.Config(), noteUsers(&users))
	var steps []string
	events := davit.WithEvents(func(e release.Event) {
		if e.Operation == "migrate" && e.Type == release.EventApplied || e.Type == release.EventFinished {
			steps = append(steps, e.Message)
		}
	})
	everyKind := func(m *upgrade.Migration) { m.Dependents = nil }

	_, err := p.migrate(t.Context(), p.connect(cfg, davit.WithDryRun(true)), everyKind)
	require.NoError(t, err)
	require.Empty(t, requests.Writes())

	res, err := p.migrate(t.Context(), p.connect(cfg, events), everyKind)
	require.NoError(t, err)
	assert.Equal(t, []string{"saved", "unlinked", "removed", "installed", "restored", "done", ""}, steps)
	assert.Len(t, res.Objects, count)
	assert.Equal(t, count, res.Relinked)
	assert.Equal(t, release.StatusDeployed, res.Release.Status)
	p.requireMigrated(count)
	p.requireUsers(&users, count)

	again, err := p.migrate(t.Context(), p.client, everyKind)
	require.NoError(t, err)
	assert.Equal(t, upgrade.MigrationDone, again.From)
	assert.Equal(t, res.Release, again.Release)

	// Without its record, it still does not save the emptied API.
	require.NoError(t, p.backup(p.client).Delete(t.Context()))
	_, err = p.migrate(t.Context(), p.client, func(m *upgrade.Migration) { m.OldController = m.NewController })
	require.ErrorContains(t, err, "the old API")
	exists, err := p.backup(p.client).Exists(t.Context())
	require.NoError(t, err)
	assert.False(t, exists)
}

// dieAt kills the process with the nth write that matches, which still reaches the server.
func dieAt(n int64, pattern string) (faults.Hook, <-chan struct{}) {
	die, dead := faults.DieAfterWrite(1)
	match := regexp.MustCompile(pattern)
	var seen atomic.Int64
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r := faults.Describe(req); r.Write && match.MatchString(r.Method+" "+r.Path) {
			seen.Add(1)
		}
		if seen.Load() >= n {
			return die(req, next)
		}
		return next.RoundTrip(req)
	}, dead
}

// shortenLocks spares the next call the wait for the term of a dead one's locks. It still has to take them over.
func (p *stackProduct) shortenLocks() {
	records, term := storage.Secrets(p.cluster.Typed), regexp.MustCompile(`"termMs":\d+`)
	for _, bucket := range []string{"migrations", "releases", "backups"} {
		heads, err := records.List(p.Context(), storage.Query{Namespace: p.key.Namespace, Bucket: bucket})
		require.NoError(p, err)
		for _, head := range heads {
			head.Data = term.ReplaceAll(head.Data, []byte(`"termMs":20`))
			_, err := records.Put(p.Context(), head)
			require.NoError(p, err)
		}
	}
}

func TestMigrateOfHundredStacksIsKilledInAndAfterEachStep(t *testing.T) {
	t.Parallel()
	const count = 100
	p := newStackProduct(t, count)
	var users sync.Map
	type kill struct {
		n       int64
		pattern string
	}
	for _, step := range []struct {
		name  upgrade.MigrationStep
		kills []kill
	}{
		{upgrade.MigrationSaved, []kill{{1, "DELETE .*/deployments/old-controller"}}},
		{upgrade.MigrationUnlinked, []kill{{count / 2, "PATCH .*/deployments/stack"}, {count / 2, "PATCH .*/stacks/"}}},
		{upgrade.MigrationRemoved, []kill{{1, "DELETE .*/configmaps/"}, {1, "DELETE .*/customresourcedefinitions/"}}},
		{upgrade.MigrationInstalled, []kill{{1, "PATCH .*/customresourcedefinitions/"}}},
		{upgrade.MigrationRestored, []kill{{count / 2, "POST .*/stacks$"}, {count / 2, "PATCH .*/deployments/stack"}}},
		{upgrade.MigrationDone, []kill{{1, "PATCH .*/deployments/new-controller"}}},
	} {
		for _, k := range step.kills {
			die, dead := dieAt(k.n, k.pattern)
			cfg, _ := faults.Wrap(p.cluster.Config(), die, noteUsers(&users))
			_, err := p.migrate(t.Context(), p.connect(cfg))
			require.ErrorIs(t, err, faults.ErrDead, k.pattern)
			<-dead
			p.shortenLocks()
		}
		cfg, _ := faults.Wrap(p.cluster.Config(), noteUsers(&users))
		p.migrateUpTo(step.name, cfg)
	}
	p.requireMigrated(count)
	p.requireUsers(&users, count)
}

func TestMigrateMergesWhatChangesAfterTheBackup(t *testing.T) {
	t.Parallel()
	p := newStackProduct(t, 2)
	edit := func(i int, size int) {
		_, err := p.stacks("old").Patch(t.Context(), stackName(i), types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, size), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	edit(0, 50)
	edit(1, 51)
	p.migrateUpTo(upgrade.MigrationSaved, p.cluster.Config())
	edit(0, 0)
	p.addStacks(2, 3)
	p.migrateUpTo(upgrade.MigrationUnlinked, p.cluster.Config())
	edit(1, 1)
	p.addStacks(3, 4)

	// One status is another at every look.
	var beats atomic.Int64
	cfg, _ := faults.Wrap(p.cluster.Config(), func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, p.group("old")+"/v1/stacks") {
			_, _ = p.stacks("old").Patch(t.Context(), stackName(0), types.MergePatchType, fmt.Appendf(nil, `{"status":{"beat":%d}}`, beats.Add(1)), metav1.PatchOptions{})
		}
		return next.RoundTrip(req)
	})
	_, err := p.migrate(t.Context(), p.connect(cfg), func(m *upgrade.Migration) { m.Restore = append(m.Restore, backup.WithStatus(true)) })
	require.NoError(t, err)
	p.requireMigrated(4)
	stack, err := p.stacks("new").Get(t.Context(), stackName(0), metav1.GetOptions{})
	require.NoError(t, err)
	assert.Contains(t, stack.Object["status"], "beat")
}

func TestMigrateWithObjectsThatFail(t *testing.T) {
	t.Parallel()
	p := newStackProduct(t, 3)
	broken := func(m *upgrade.Migration) {
		good := m.Transform
		m.Transform = func(o *manifest.Object) error {
			if o.GetName() == stackName(1) {
				return assert.AnError
			}
			return good(o)
		}
	}
	cfg, requests := faults.Wrap(p.cluster.Config())
	res, err := p.migrate(t.Context(), p.connect(cfg), broken, func(m *upgrade.Migration) {
		m.AbortOnInvalid = true
		m.Validate = func(o *unstructured.Unstructured) error {
			if o.GetName() == stackName(2) {
				return errors.New("too large")
			}
			return nil
		}
	})
	require.ErrorIs(t, err, release.ErrInvalid)
	assert.Len(t, release.ObjectErrors(err), 2)
	assert.Len(t, res.Invalid, 2)
	for _, w := range requests.Writes() {
		assert.Contains(t, w.Path, "/secrets", "only the lock")
	}

	res, err = p.migrate(t.Context(), p.client, broken)
	require.ErrorIs(t, err, assert.AnError)
	assert.Equal(t, upgrade.MigrationInstalled, res.Step)
	assert.Equal(t, 2, res.Relinked)
	assert.False(t, p.runs("new-controller"))

	// The first of these calls is cut short once it has restored what it can.
	for _, step := range []upgrade.MigrationStep{upgrade.MigrationRestored, upgrade.MigrationDone, upgrade.MigrationDone} {
		res, err = p.cancelAt(step, p.cluster.Config(), broken, func(m *upgrade.Migration) { m.StartOnErrors = true })
		require.Len(t, release.ObjectErrors(err), 1)
		assert.Equal(t, stackName(1), release.ObjectErrors(err)[0].Ref.Name)
		assert.ErrorContains(t, err, assert.AnError.Error())
		assert.Equal(t, step, res.Step)
	}
	assert.True(t, p.runs("new-controller"))
	assert.True(t, p.runs(stackName(1)), "its workload is left running")
	_, err = p.stacks("new").Get(t.Context(), stackName(1), metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err))
}

func TestMigrateRefusesBeforeItChangesAnything(t *testing.T) {
	t.Parallel()
	p := newStackProduct(t, 1)
	for want, change := range map[string]func(*upgrade.Migration){
		"no backup":               func(m *upgrade.Migration) { m.Backup = nil },
		"no kind":                 func(m *upgrade.Migration) { m.Kinds = nil },
		"unknown kind":            func(m *upgrade.Migration) { m.Kinds[0].Kind = "Heap" },
		"the old controller":      func(m *upgrade.Migration) { m.OldController[0].Name = "typo" },
		"the new controller":      func(m *upgrade.Migration) { m.NewController[0].Name = "typo" },
		"the kinds of dependents": func(m *upgrade.Migration) { m.Dependents[0].Group = "" },
	} {
		_, err := p.migrate(t.Context(), p.client, change)
		assert.ErrorContains(t, err, want)
	}
	good := p.newer
	p.newer = manifest.Stages(good, manifest.YAML([]byte("{apiVersion: v1, kind: Service, metadata: {name: portless}}")))
	_, err := p.migrate(t.Context(), p.client)
	assert.ErrorContains(t, err, "Service/"+p.key.Namespace+"/portless")
	p.newer = good

	p.saveRelease()
	_, err = p.migrate(t.Context(), p.client)
	assert.ErrorIs(t, err, release.ErrExists)
	history, err := p.client.History(t.Context(), p.key)
	require.NoError(t, err)
	assert.Len(t, history, 1)
}

func TestMigrateCanBeGivenUp(t *testing.T) {
	t.Parallel()
	p := newStackProduct(t, 1)
	p.migrateUpTo(upgrade.MigrationSaved, p.cluster.Config())
	require.False(t, p.runs("old-controller"))
	_, err := rollback.New(p.client).Rollback(t.Context(), p.key, rollback.Previous)
	require.NoError(t, err)
	require.True(t, p.runs("old-controller"))

	p.migrateUpTo(upgrade.MigrationUnlinked, p.cluster.Config())
	require.False(t, p.runs("old-controller"), "it is stopped again")
	p.migrateUpTo(upgrade.MigrationInstalled, p.cluster.Config())
	_, err = p.backup(p.client).Restore(t.Context(), backup.WithOverwrite(true))
	require.NoError(t, err)
	_, err = rollback.New(p.client).Rollback(t.Context(), p.key, 1)
	require.NoError(t, err)
	assert.True(t, p.runs("old-controller"))
	stack, err := p.stacks("old").Get(t.Context(), stackName(0), metav1.GetOptions{})
	require.NoError(t, err)
	workload, err := p.cluster.Typed.AppsV1().Deployments(p.users).Get(t.Context(), stackName(0), metav1.GetOptions{})
	require.NoError(t, err)
	assert.True(t, metav1.IsControlledBy(workload, stack))
	assert.Equal(t, p.pods, p.runningPods())
}
