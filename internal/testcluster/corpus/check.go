package corpus

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
)

// Stage is how far an application has come on the way older → newer → rollback → uninstall.
type Stage int

// The stages.
const (
	Installed Stage = iota
	Upgraded
	RolledBack
	Uninstalled
)

// Checker holds a cluster against an application's files. It shares nothing with davit's loader or engine: it
// reads files as kubectl does, and has the server say by a dry-run replace what each manifest comes to.
type Checker struct {
	cluster      *testcluster.Cluster
	kinds        *kube.Cluster
	namespace    string
	older, newer []*unstructured.Unstructured
}

// NewChecker reads the application's files.
func NewChecker(t testing.TB, c *testcluster.Cluster, app App) *Checker {
	t.Helper()
	kinds, err := kube.New(c.Config())
	require.NoError(t, err)
	return &Checker{cluster: c, kinds: kinds, namespace: app.Namespace, older: read(t, app.Older), newer: read(t, app.Newer)}
}

func read(t testing.TB, dir string) (objects []*unstructured.Unstructured) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		data, err := os.ReadFile(path)
		for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096); err == nil; {
			var raw runtime.RawExtension
			if err = decoder.Decode(&raw); err != nil || len(raw.Raw) == 0 {
				continue
			}
			switch obj, _, err := unstructured.UnstructuredJSONScheme.Decode(raw.Raw, nil, nil); obj := obj.(type) {
			case *unstructured.Unstructured:
				objects = append(objects, obj)
			case *unstructured.UnstructuredList:
				for i := range obj.Items {
					objects = append(objects, &obj.Items[i])
				}
			default:
				return errors.Wrap(err, path)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return errors.Wrap(err, path)
	}))
	require.NotEmpty(t, objects, dir)
	return objects
}

type located struct {
	client   dynamic.ResourceInterface
	manifest *unstructured.Unstructured
}

func (c *Checker) locate(t testing.TB, objects []*unstructured.Unstructured) map[kube.Ref]located {
	all := map[kube.Ref]located{}
	for _, obj := range objects {
		gvk, obj := obj.GroupVersionKind(), obj.DeepCopy()
		resource, err := c.kinds.Resource(t.Context(), gvk.GroupKind(), gvk.Version)
		require.NoError(t, err)
		if !resource.Namespaced {
			obj.SetNamespace("")
		} else if obj.GetNamespace() == "" {
			obj.SetNamespace(c.namespace)
		}
		all[kube.RefOf(obj)] = located{c.cluster.Dynamic.Resource(resource.GroupVersionResource).Namespace(obj.GetNamespace()), obj}
	}
	return all
}

// Check fails the test unless the cluster holds exactly what it should at that stage.
func (c *Checker) Check(t testing.TB, stage Stage) {
	t.Helper()
	older, newer := c.locate(t, c.older), map[kube.Ref]located{}
	if stage != Installed {
		newer = c.locate(t, c.newer)
	}
	everything := maps.Clone(older)
	maps.Copy(everything, newer)
	wanted := map[Stage]map[kube.Ref]located{Installed: older, Upgraded: newer, RolledBack: older}[stage]
	for ref, latest := range everything {
		want, isWanted := wanted[ref]
		switch {
		case ref.Kind == "CustomResourceDefinition": // kept, and never taken back to an older form
			c.matches(t, ref, latest)
		case isWanted:
			c.matches(t, ref, want)
		case slices.Contains([]string{"Namespace", "PersistentVolumeClaim"}, ref.Kind):
			live, err := latest.client.Get(t.Context(), ref.Name, metav1.GetOptions{})
			if assert.NoError(t, err, "%s must be kept", ref) {
				assert.Nil(t, live.GetDeletionTimestamp(), "%s must be kept", ref)
			}
		default:
			testcluster.Eventually(t, ref.String()+" to be gone", func() bool {
				_, err := latest.client.Get(t.Context(), ref.Name, metav1.GetOptions{})
				return apierrors.IsNotFound(err)
			})
		}
	}
}

func (c *Checker) matches(t testing.TB, ref kube.Ref, want located) {
	var live, expected *unstructured.Unstructured
	var err error
	testcluster.Eventually(t, ref.String()+" to hold still", func() bool {
		if live, err = want.client.Get(t.Context(), ref.Name, metav1.GetOptions{}); err != nil || ref.Kind == "Job" {
			return true
		}
		replacement := want.manifest.DeepCopy()
		replacement.SetResourceVersion(live.GetResourceVersion())
		expected, err = want.client.Update(t.Context(), replacement, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		return !apierrors.IsConflict(err)
	})
	if _, expires, _ := unstructured.NestedInt64(want.manifest.Object, "spec", "ttlSecondsAfterFinished"); expires && apierrors.IsNotFound(err) {
		return
	}
	if !assert.NoError(t, err, ref.String()) {
		return
	}
	if ref.Kind == "Job" { // a Job cannot be replaced without its generated selector
		assert.Equal(t, images(want.manifest), images(live), ref.String())
		assert.Subset(t, live.GetLabels(), want.manifest.GetLabels(), ref.String())
		return
	}
	if !strings.Contains(fmt.Sprint(want.manifest.Object), "imagePullPolicy") {
		// The server defaults it from the tag once, and keeps it when the tag changes.
		for _, obj := range []*unstructured.Unstructured{expected, live} {
			for _, container := range podspec.Containers(podspec.Spec(obj.Object)) {
				delete(container, "imagePullPolicy")
			}
		}
	}
	assert.Equal(t, essence(expected), essence(live), ref.String())
}

func images(job *unstructured.Unstructured) (all []any) {
	containers, _, _ := unstructured.NestedSlice(job.Object, "spec", "template", "spec", "containers")
	for _, c := range containers {
		container, _ := c.(map[string]any)
		all = append(all, container["image"], container["args"])
	}
	return all
}

// essence is an object without what the server, its controllers and davit's owner labels add.
func essence(obj *unstructured.Unstructured) map[string]any {
	marks := map[string]string{}
	for prefix, set := range map[string]map[string]string{"label ": obj.GetLabels(), "annotation ": obj.GetAnnotations()} {
		for k, v := range set {
			if !strings.HasPrefix(k, "davit.dev/") && k != "deployment.kubernetes.io/revision" && k != "deprecated.daemonset.template.generation" {
				marks[prefix+k] = v
			}
		}
	}
	out := maps.Clone(obj.Object)
	out["metadata"] = marks
	delete(out, "status")
	if out["aggregationRule"] != nil {
		delete(out, "rules")
	}
	return out
}
