package storage_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/storage/storagetest"
)

// kubeCase is one of the two kinds, in a namespace of its own.
type kubeCase struct {
	*testcluster.Cluster
	resource, kind, namespace string
	open                      func(kubernetes.Interface) storage.Driver
}

func (c kubeCase) driver(cfg *rest.Config, hooks ...faults.Hook) (storage.Driver, *faults.Transport) {
	cfg, transport := faults.Wrap(cfg, hooks...)
	cfg.QPS = -1
	return c.open(kubernetes.NewForConfigOrDie(cfg)), transport
}

func bothKinds(t *testing.T, test func(*testing.T, kubeCase)) {
	t.Parallel()
	for _, c := range []kubeCase{
		{resource: "secrets", kind: "Secret", open: storage.Secrets},
		{resource: "configmaps", kind: "ConfigMap", open: storage.ConfigMaps},
	} {
		t.Run(c.resource, func(t *testing.T) {
			t.Parallel()
			c.Cluster = env.Get(t)
			c.namespace = c.Namespace(t)
			test(t, c)
		})
	}
}

func TestKubeConformance(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		d, _ := c.driver(c.Config())
		conforms(t, d, storagetest.WithNamespaces(c.namespace, c.Namespace(t)), storagetest.WithListSize(510),
			storagetest.WithDamage(func(ctx context.Context, key storage.Key) error {
				_, err := c.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(c.resource)).Namespace(key.Namespace).Patch(ctx,
					"davit."+key.Bucket+"."+key.Name, types.MergePatchType, []byte(`{"data": null, "binaryData": null}`), metav1.PatchOptions{})
				return err
			}))
	})
}

func TestKubeCallsTakeOneRequest(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		d, transport := c.driver(c.Config())
		one := func(method string, err error) faults.Request {
			t.Helper()
			require.NoError(t, err)
			requests := transport.Requests()
			transport.Reset()
			require.Len(t, requests, 1)
			assert.Equal(t, method, requests[0].Method)
			return requests[0]
		}
		ctx, key := t.Context(), storage.Key{Namespace: c.namespace, Bucket: "release.web", Name: "k3j4-3-12"}
		version, err := d.Put(ctx, storage.Entry{Key: key, Data: []byte("one")})
		one(http.MethodPost, err)
		version, err = d.Put(ctx, storage.Entry{Key: key, Data: []byte("two"), Version: version})
		one(http.MethodPut, err)
		_, err = d.Get(ctx, key)
		assert.Equal(t, "/api/v1/namespaces/"+c.namespace+"/"+c.resource+"/davit.release.web.k3j4-3-12", one(http.MethodGet, err).Path)
		_, err = d.List(ctx, storage.Query{Bucket: key.Bucket})
		assert.Equal(t, storage.BucketLabel+"=release.web", one(http.MethodGet, err).Query.Get("labelSelector"))
		_, err = d.List(ctx, storage.Query{Namespace: c.namespace, Bucket: key.Bucket, KeysOnly: true})
		assert.Contains(t, one(http.MethodGet, err).Accept, "as=PartialObjectMetadataList")
		one(http.MethodDelete, d.Delete(ctx, key, version))
		put(t, d, key, "three")
		transport.Reset()
		one(http.MethodDelete, d.Delete(ctx, key, ""))
	})
}

func TestKubeLeavesOtherObjectsAlone(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		ctx, key := t.Context(), head(c.namespace)
		d, _ := c.driver(c.Config())
		api := c.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(c.resource)).Namespace(c.namespace)
		stale := put(t, d, key, "one")

		duplicate, err := api.Get(ctx, "davit.releases.web", metav1.GetOptions{})
		require.NoError(t, err)
		duplicate.SetName("a-copy")
		duplicate.SetResourceVersion("")
		_, err = api.Create(ctx, duplicate, metav1.CreateOptions{})
		require.NoError(t, err)
		require.NoError(t, d.Delete(ctx, key, ""))

		other := &unstructured.Unstructured{}
		other.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(c.kind))
		other.SetName("davit.releases.web")
		other, err = api.Create(ctx, other, metav1.CreateOptions{})
		require.NoError(t, err)

		_, err = d.Get(ctx, key)
		noVerdict(t, err, c.kind+" "+c.namespace+"/davit.releases.web: the object is not a davit entry")
		for _, version := range []string{"", stale} {
			_, err = d.Put(ctx, storage.Entry{Key: key, Version: version})
			assert.ErrorIs(t, err, storage.ErrConflict)
			assert.Error(t, d.Delete(ctx, key, version))
		}
		for _, keysOnly := range []bool{false, true} {
			entries, err := d.List(ctx, storage.Query{Namespace: c.namespace, Bucket: key.Bucket, KeysOnly: keysOnly})
			require.NoError(t, err)
			assert.Empty(t, entries)
		}
		after, err := api.Get(ctx, other.GetName(), metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, other, after)
	})
}

func TestKubeMissingNamespace(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		d, _ := c.driver(c.Config())
		key := head("nowhere")
		_, err := d.Put(t.Context(), storage.Entry{Key: key})
		noVerdict(t, err, `namespace "nowhere" does not exist`)
		assert.True(t, apierrors.IsNotFound(err))

		_, err = d.Get(t.Context(), key)
		assert.ErrorIs(t, err, storage.ErrNotFound)
		assert.ErrorIs(t, d.Delete(t.Context(), key, ""), storage.ErrNotFound)
	})
}

func TestKubeRights(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		ctx, key, user := t.Context(), head(c.namespace), "user-"+c.resource
		d, transport := c.driver(c.User(t, user))
		_, errGet := d.Get(ctx, key)
		_, errPut := d.Put(ctx, storage.Entry{Key: key})
		_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket, KeysOnly: true})
		for _, err := range []error{errGet, errPut, errList, d.Delete(ctx, key, "")} {
			noVerdict(t, err, user)
			assert.True(t, apierrors.IsForbidden(err), err)
		}

		name := metav1.ObjectMeta{Name: "records"}
		_, err := c.Typed.RbacV1().Roles(c.namespace).Create(ctx, &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{c.resource}, Verbs: []string{"get", "list", "create", "update", "delete"}},
		}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = c.Typed.RbacV1().RoleBindings(c.namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		testcluster.Eventually(t, "the role to work", func() bool {
			_, err := d.Put(ctx, storage.Entry{Key: key})
			return err == nil
		})
		transport.Reset()
		require.NoError(t, d.Delete(ctx, key, ""), "deletecollection is not needed")
		assert.Len(t, transport.Requests(), 2, "and is not tried again")
		assert.ErrorIs(t, d.Delete(ctx, key, ""), storage.ErrNotFound)
	})
}

func TestKubePassingFailures(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		ctx, key := t.Context(), head(c.namespace)
		answering := func(status *apierrors.StatusError) storage.Driver {
			d, _ := c.driver(c.Config(), func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
				return faults.Respond(req, status)
			})
			return d
		}
		d := answering(apierrors.NewServiceUnavailable("restarting"))
		_, errGet := d.Get(ctx, key)
		_, errPut := d.Put(ctx, storage.Entry{Key: key})
		_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket, KeysOnly: true})
		for _, err := range []error{errGet, errPut, errList, d.Delete(ctx, key, "")} {
			assert.True(t, retry.Transient(err), err)
		}
		_, err := answering(apierrors.NewResourceExpired("old token")).List(ctx, storage.Query{Bucket: key.Bucket})
		assert.ErrorIs(t, err, storage.ErrUnavailable)
		_, err = answering(apierrors.NewConflict(corev1.Resource("resourcequotas"), "quota", assert.AnError)).Put(ctx, storage.Entry{Key: key})
		assert.ErrorIs(t, err, storage.ErrUnavailable)
		assert.NotErrorIs(t, err, storage.ErrConflict)
	})
}
