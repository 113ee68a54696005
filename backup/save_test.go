package backup_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func TestSaveIsOfOnePointInTimeWhileObjectsChange(t *testing.T) {
	s := newSite(t)
	for i := range 40 { // more than a page
		s.create(nil, configMap(fmt.Sprintf("c%02d", i), "0"))
	}
	s.create(nil, deployment("web", ""))
	// Both objects are counted up after every list, so no two plain lists would agree.
	var count atomic.Int64
	cfg, _ := faults.Wrap(s.cluster.Config(), func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		res, err := next.RoundTrip(req)
		if req.URL.Query().Has("limit") {
			patch := fmt.Sprintf(`{"metadata":{"labels":{"count":"%d"}}}`, count.Add(1))
			s.patch("cm", "c39", patch)
			s.patch("deploy", "web", patch)
			s.create(nil, configMap("late"+strconv.FormatInt(count.Load(), 10), ""))
		}
		return res, err
	})
	info := s.via(cfg).save(backup.Kinds(s.ns, "", "configmaps", "Deployment"))
	require.GreaterOrEqual(t, count.Load(), int64(3))
	assert.True(t, info.Consistent, info.Warnings)
	saved := contents(t, s.backup())
	assert.Empty(t, saved["ConfigMap/c39"].GetLabels())
	assert.Empty(t, saved["Deployment/web"].GetLabels())
	assert.NotContains(t, saved, "ConfigMap/late1")
}

func TestSaveSaysWhenItIsNotOfOnePointInTime(t *testing.T) {
	s := newSite(t)
	s.create(nil, configMap("a", "1"), deployment("web", ""))
	cfg, _ := faults.Wrap(s.cluster.Config(), func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.URL.Query().Has("resourceVersionMatch") {
			return faults.Respond(req, apierrors.NewResourceExpired("too old"))
		}
		return next.RoundTrip(req)
	})
	info := s.via(cfg).save(backup.Kinds(s.ns, "", "cm", "deploy"))
	assert.False(t, info.Consistent)
	assert.Contains(t, strings.Join(info.Warnings, "\n"), "deployments.apps")
	assert.Contains(t, contents(t, s.backup()), "Deployment/web")
}

// as returns the site as a user who has the given RBAC rules in its namespace.
func (s *site) as(name, rules string) *site {
	s.grant(name, rules)
	return s.via(s.cluster.User(s, name))
}

func (s *site) grant(user, rules string) {
	s.create(nil, fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s}, rules: [%s]}", user, rules),
		fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %s}, subjects: [{kind: User, name: %[1]s}],
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}}`, user))
}

func TestSaveOfAKindThatCannotBeRead(t *testing.T) {
	s := newSite(t)
	s.create(nil, configMap("a", "1"))
	reader := s.as("reader", `{apiGroups: [""], resources: [configmaps], verbs: [list]}`)
	testcluster.Eventually(t, "the role to hold", func() bool {
		_, err := reader.backup().Save(t.Context(), backup.Kinds(s.ns, "", "cm"), davit.WithDryRun(true))
		return err == nil
	})
	selector := backup.Kinds(s.ns, "", "cm", "secrets", "deploy")

	_, err := reader.backup().Save(t.Context(), selector)
	require.ErrorIs(t, err, backup.ErrPartial)
	assert.ErrorContains(t, err, "secrets in namespace "+s.ns)
	assert.ErrorContains(t, err, "deployments.apps in namespace "+s.ns)
	exists, err := s.backup().Exists(t.Context())
	require.NoError(t, err)
	assert.False(t, exists)

	assert.Len(t, reader.save(selector, backup.WithAllowPartial(true)).Missing, 2)
	assert.Contains(t, contents(t, s.backup()), "ConfigMap/a")
	assert.Contains(t, s.restore().Warnings[0], "the backup is partial")
}

func TestDeathWhileReplacingLeavesAWholeBackup(t *testing.T) {
	s := newSite(t)
	s.create(nil, configMap("a", "old"))
	key, selector := release.Key{Namespace: s.ns, Name: "nightly"}, backup.Kinds(s.ns, "", "cm")
	b := backup.New(s.client, key, backup.WithExisting(backup.Replace))
	seen := map[string]int{}
	for k, done := 1, false; !done; k++ {
		s.patch("cm", "a", `{"data":{"value":"old"}}`)
		_, err := b.Save(t.Context(), selector)
		require.NoError(t, err)
		s.patch("cm", "a", `{"data":{"value":"new"}}`)

		die, dead := faults.DieAfterWrite(k)
		cfg, _ := faults.Wrap(s.cluster.Config(), die)
		_, err = backup.New(connect(t, cfg, davit.WithLockTTL(time.Second)), key).Save(t.Context(), selector, backup.WithExisting(backup.Replace))
		select {
		case <-dead:
		default:
			done = err == nil
		}
		_, err = b.Verify(t.Context())
		require.NoError(t, err, "after write %d", k)
		seen[fmt.Sprint(contents(t, b)["ConfigMap/a"].Object["data"])]++
	}
	assert.GreaterOrEqual(t, seen["map[value:old]"], 3)
	assert.Positive(t, seen["map[value:new]"])
	chunks, err := storage.Secrets(s.cluster.Typed).List(t.Context(), storage.Query{Namespace: s.ns, Bucket: "backup.nightly"})
	require.NoError(t, err)
	assert.Len(t, chunks, 2, "what the dead left is collected")
}

func TestExistingListAndDelete(t *testing.T) {
	s := newSite(t)
	s.create(nil, configMap("a", "1"), configMap("b", "1"))
	only := func(name string) backup.Selector {
		return backup.Selection{Objects: []kube.Ref{{Kind: "ConfigMap", Namespace: s.ns, Name: name}}}
	}
	s.save(backup.Union(only("a"), only("b"), only("a")), davit.WithDescription("first"), davit.WithAnnotations(map[string]string{"k": "v"}))
	_, err := s.backup().Save(t.Context(), only("b"))
	require.ErrorIs(t, err, release.ErrExists)

	s.patch("cm", "a", `{"data":{"value":"2"}}`)
	s.patch("cm", "b", `{"data":{"value":"2"}}`)
	merged := s.save(only("b"), backup.WithExisting(backup.Merge))
	assert.False(t, merged.Consistent)
	assert.Equal(t, "first", merged.Description)
	saved := contents(t, s.backup())
	assert.Equal(t, map[string]any{"value": "1"}, saved["ConfigMap/a"].Object["data"])
	assert.Equal(t, map[string]any{"value": "2"}, saved["ConfigMap/b"].Object["data"])

	require.NoError(t, s.backup().Annotate(t.Context(), map[string]string{"k": "", "l": "w"}))
	infos, err := backup.List(t.Context(), s.client, "", backup.WithStorage(s.store))
	require.NoError(t, err)
	require.Len(t, infos, 1)
	assert.Equal(t, map[string]string{"l": "w"}, infos[0].Annotations)
	assert.Equal(t, 2, infos[0].Objects)

	replaced := s.save(backup.Union(only("b"), only("absent")), backup.WithExisting(backup.Replace))
	assert.Equal(t, 1, replaced.Objects)
	assert.Equal(t, []string{"ConfigMap/" + s.ns + "/absent does not exist"}, replaced.Warnings)

	for range 2 {
		require.NoError(t, s.backup().Delete(t.Context()))
	}
	for _, bucket := range []string{"backups", "backup.nightly"} {
		left, err := s.store.List(t.Context(), storage.Query{Bucket: bucket})
		require.NoError(t, err)
		assert.Empty(t, left)
	}
	_, err = s.backup().Restore(t.Context())
	assert.ErrorIs(t, err, release.ErrNotFound)
}

func TestNamespaceHoldsItsReleasesButNoRecordsAsObjects(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "1"))
	s.create(nil, "{apiVersion: v1, kind: Secret, metadata: {name: own, labels: {tier: db}}}")
	cipher, err := storage.AESGCM(make([]byte, 32))
	require.NoError(t, err)
	b := backup.New(s.client, release.Key{Namespace: s.ns, Name: "inside"}, backup.WithStorage(storage.Encrypted(storage.ConfigMaps(s.cluster.Typed), cipher)))
	info, err := b.Save(t.Context(), backup.Namespace(s.ns))
	require.NoError(t, err)
	assert.Equal(t, []backup.ReleaseInfo{{Namespace: s.ns, Name: "web", Revision: 1}}, info.Releases)
	assert.Contains(t, strings.Join(info.Warnings, "\n"), "which it protects")
	saved := contents(t, b)
	for _, name := range []string{"Namespace/" + s.ns, "Secret/own", "ConfigMap/app", "ServiceAccount/default"} {
		assert.Contains(t, saved, name)
	}
	for name, obj := range saved {
		assert.NotContains(t, obj.GetLabels(), storage.BucketLabel, name)
	}

	labelled := s.save(backup.Kinds(s.ns, "tier=db"))
	assert.Equal(t, 1, labelled.Objects)
	assert.Empty(t, labelled.Warnings)
}

func TestSaveLeavesOutADamagedRevisionOnlyIfAllowed(t *testing.T) {
	s := newSite(t)
	records := storage.Memory()
	s = s.via(s.cluster.Config(), davit.WithStorage(records))
	chunks := func() []storage.Entry {
		all, err := records.List(t.Context(), storage.Query{Bucket: "release.web"})
		require.NoError(t, err)
		return all
	}
	s.deploy(configMap("app", "1"))
	first := chunks()
	s.deploy(configMap("app", "2"))
	for _, e := range first {
		_ = records.Delete(t.Context(), e.Key, "") // the first inventory has gone already
	}
	_, err := s.backup().Save(t.Context(), backup.Release(s.key()))
	require.ErrorIs(t, err, backup.ErrPartial)
	assert.ErrorContains(t, err, "revision 1")

	s.save(backup.Release(s.key()), backup.WithAllowPartial(true))
	there := s.elsewhere()
	there.restore()
	history, err := there.client.History(t.Context(), s.key())
	require.NoError(t, err)
	require.Len(t, history, 1)
	assert.Equal(t, 2, history[0].Revision)

	head, err := records.Get(t.Context(), storage.Key{Namespace: s.ns, Bucket: "releases", Name: "web"})
	require.NoError(t, err)
	head.Data = []byte("{")
	_, err = records.Put(t.Context(), head)
	require.NoError(t, err)
	_, err = s.backup().Save(t.Context(), backup.Release(s.key()), backup.WithExisting(backup.Replace))
	assert.ErrorIs(t, err, backup.ErrPartial)
}

type failingSelector struct{}

func (failingSelector) Select(context.Context, *kube.Cluster) (backup.Selection, error) {
	return backup.Selection{}, assert.AnError
}

func TestSaveRefusesBadInput(t *testing.T) {
	s := newSite(t)
	for name, c := range map[string]struct {
		selector backup.Selector
		option   backup.SaveOption
		want     error
	}{
		"nil selector":     {nil, nil, release.ErrInvalid},
		"empty union":      {backup.Union(), nil, release.ErrInvalid},
		"unknown kind":     {backup.Kinds("", "", "gizmos"), nil, release.ErrInvalid},
		"bad labels":       {backup.Kinds("", "a b"), nil, release.ErrInvalid},
		"empty namespace":  {backup.Namespace(""), nil, release.ErrInvalid},
		"absent namespace": {backup.Namespace("absent"), nil, release.ErrNotFound},
		"absent release":   {backup.Release(s.key()), nil, release.ErrNotFound},
		"unknown policy":   {backup.Namespace(s.ns), backup.WithExisting("append"), release.ErrInvalid},
		"caller's error":   {failingSelector{}, nil, assert.AnError},
	} {
		_, err := s.backup().Save(t.Context(), c.selector, c.option)
		assert.ErrorIs(t, err, c.want, name)
	}
	heads, err := s.store.List(t.Context(), storage.Query{Bucket: "backups"})
	require.NoError(t, err)
	assert.Empty(t, heads)
}

func TestBackupOfMoreChunksThanAreReadAtOnce(t *testing.T) {
	s := newSite(t)
	const count = 6
	for i := range count {
		noise := make([]byte, 900<<10)
		_, _ = rand.Read(noise) // never fails
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Data: map[string][]byte{"noise": noise}}
		_, err := s.cluster.Typed.CoreV1().Secrets(s.ns).Create(t.Context(), secret, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	s.store = storage.Dir(t.TempDir())
	s.save(backup.Namespace(s.ns))
	there := s.elsewhere()
	there.restore()
	for i := range count {
		assert.True(t, s.field("secret", fmt.Sprint("s", i), "data") == there.field("secret", fmt.Sprint("s", i), "data"), i)
	}
}
