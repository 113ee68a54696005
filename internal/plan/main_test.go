package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// The tests of this package need no server. They write objects as YAML, of the release shop/app.

const (
	ourLabels = "labels: {davit.dev/release: app, davit.dev/namespace: shop}"
	// ours is the metadata of an object that the release has applied.
	ours = "uid: u-1, " + ourLabels + `, managedFields: [{manager: davit, operation: Apply, time: "2023-11-14T22:13:20Z", fieldsV1: {"f:data": {"f:v": {}}}}]`
	// rivals is that of one which another release has.
	rivals = "uid: u-2, labels: {davit.dev/release: other, davit.dev/namespace: shop}, managedFields: [{manager: davit, operation: Apply}]"
)

func key() release.Key { return release.Key{Namespace: "shop", Name: "app"} }

func rules(change func(*opt.Planning)) Rules {
	options := opt.Defaults().Planning
	if change != nil {
		change(&options)
	}
	return NewRules(&record.Head[record.Release]{Key: key()}, options)
}

func parse(t testing.TB, doc string) (tree fields.Tree) {
	require.NoError(t, yaml.Unmarshal([]byte(doc), &tree))
	return tree
}

// live returns nil for no metadata.
func live(t testing.TB, metadata string) (m *object.Meta) {
	if metadata != "" {
		require.NoError(t, yaml.Unmarshal([]byte("metadata: {"+metadata+"}"), &m))
	}
	return m
}

// served returns a cluster that serves the kinds of the objects, as namespaced unless they are definitions.
func served(objects ...manifest.Object) *kube.APIs {
	apis := &kube.APIs{}
	for _, o := range objects {
		gvk := o.GroupVersionKind()
		apis.Resources = append(apis.Resources, kube.Resource{
			GroupVersionResource: gvk.GroupVersion().WithResource(strings.ToLower(gvk.Kind) + "s"), Kind: gvk.Kind,
			Namespaced: object.TierOf(kube.RefOf(o.Unstructured)) != object.TierDefinitions,
		})
	}
	return apis
}

func render(t testing.TB, b *manifest.Bundle, values manifest.Values) *object.Rendering {
	objects := b.Objects()
	for _, h := range b.Hooks {
		objects = append(objects, h.Object)
	}
	r, err := object.Renderer{Key: key(), APIs: served(objects...)}.Render(t.Context(), b, values)
	require.NoError(t, err)
	return r
}

func objects(t testing.TB, docs ...string) []manifest.Object {
	b, err := manifest.YAML([]byte(strings.Join(docs, "\n---\n"))).Render(t.Context(), manifest.Input{})
	require.NoError(t, err)
	return b.Objects()
}

// wanted returns the step of a manifest, whose live object has that metadata.
func wanted(t testing.TB, doc, metadata string) *step {
	o := render(t, &manifest.Bundle{Stages: []manifest.Stage{{Objects: objects(t, doc)}}}, nil).Objects[0]
	return &step{Step: Step{Change: release.Change{Ref: o.Ref}, Resource: o.Resource, Want: o, Live: live(t, metadata)}}
}

// ref reads Kind.group/name, in the release's namespace unless it is a definition.
func ref(id string) kube.Ref {
	kind, name, _ := strings.Cut(id, "/")
	gk := schema.ParseGroupKind(kind)
	r := kube.Ref{Group: gk.Group, Kind: gk.Kind, Name: name}
	if object.TierOf(r) != object.TierDefinitions {
		r.Namespace = key().Namespace
	}
	return r
}

func dropped(t testing.TB, id, metadata string) *step {
	return &step{Step: Step{Change: release.Change{Ref: ref(id), Action: release.ActionDelete}, Live: live(t, metadata)}}
}

func paths(all []fields.Path) (texts []string) {
	for _, p := range all {
		texts = append(texts, fields.String(p))
	}
	return texts
}
