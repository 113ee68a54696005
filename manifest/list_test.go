package manifest_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/manifest"
)

func jsonObject(kind, name, annotations string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": %q, "metadata": {"name": %q, "annotations": {%s}}}`, kind, name, annotations)
}

func jsonList(kind, annotations, items string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": %q, "metadata": {"annotations": {%s}}, "items": [%s]}`, kind, annotations, items)
}

func hooks(b *manifest.Bundle) (all []string) {
	for _, h := range b.Hooks {
		all = append(all, fmt.Sprint(h.Object.GetName(), h.Phases, h.Weight, h.Delete))
	}
	return all
}

func TestJSONArrayIsFlattened(t *testing.T) {
	const escaped = `"url": "https:\/\/a\/\ud83d\ude00"`
	a, b := jsonObject("ConfigMap", "a", escaped), jsonObject("ConfigMap", "b", "")
	for _, text := range []string{
		"[" + a + ",\n" + b + "]", "\uFEFF[\t" + a + ",\r\n\t" + b + "]", "[" + a + "]\n[" + b + "][]", "[" + a + "]\n" + b,
		"[[" + a + "],\n" + jsonList("List", "", b) + "]",
	} {
		for _, name := range []string{"f.json", "<stdin>"} {
			objs, _, err := manifest.Parse(name, []byte(text))
			require.NoError(t, err, text)
			require.Equal(t, []string{"a", "b"}, names(objs), text)
			assert.Equal(t, []int{1, 2}, lines(objs), text)
			assert.Equal(t, "https://a/😀", objs[0].GetAnnotations()["url"])
		}
	}
	assert.Equal(t, []string{"b"}, names(parse(t, "["+b+",]")))
	_, _, err := manifest.Parse("f.json", []byte("["+a+",\n7]"))
	assert.ErrorContains(t, err, "f.json:2: found a number where an object belongs")
	_, _, err = manifest.Parse("f.json", []byte("["+a+"\n"+b+"]"))
	assert.ErrorContains(t, err, "f.json:2: broken JSON")
}

func TestItemsTakeTheirListsAnnotations(t *testing.T) {
	const helms = `"helm.sh/hook": "pre-delete", "helm.sh/hook-weight": "3", "helm.sh/hook-delete-policy": "hook-succeeded", "note": "x"`
	const ours = `"davit.dev/hook": "pre-uninstall", "davit.dev/hook-weight": "3", "davit.dev/hook-delete": "succeeded", "note": "x"`
	item := jsonObject("Pod", "a", "")
	for _, marks := range []string{helms, ours} {
		var asGo unstructured.Unstructured
		require.NoError(t, asGo.UnmarshalJSON([]byte(jsonList("List", marks, item))))
		for name, src := range map[string]manifest.Source{
			"plain":  documents(jsonList("List", marks, item)),
			"typed":  documents(jsonList("PodList", marks, `{"metadata": {"name": "a"}}`)),
			"outer":  documents(jsonList("List", marks, jsonList("PodList", "", item))),
			"inner":  documents(jsonList("List", "", jsonList("List", marks, item))),
			"object": manifest.Objects(&asGo),
		} {
			b := render(t, src)
			assert.Empty(t, b.Objects(), name)
			require.Equal(t, []string{"a[pre-uninstall] 3 [succeeded]"}, hooks(b), name)
			assert.NotContains(t, b.Hooks[0].Object.GetAnnotations(), "note")
		}
	}

	b := render(t, documents(jsonList("List", `"davit.dev/stage": "2", "helm.sh/resource-policy": "keep"`,
		item+","+jsonObject("Pod", "early", `"davit.dev/stage": "1"`))))
	require.Equal(t, []string{"early", "a"}, names(b.Objects()))
	assert.Equal(t, "keep", b.Objects()[0].GetAnnotations()["helm.sh/resource-policy"])
	b = render(t, documents(jsonList("List", helms, jsonObject("Pod", "a", `"helm.sh/hook": "pre-install"`))))
	assert.Equal(t, []string{"a[pre-uninstall] 3 [succeeded]"}, hooks(b), "Helm reads only the list's")
}

func TestHelmsHooksInManifestsStayHooks(t *testing.T) {
	b := render(t, documents(
		jsonObject("Pod", "a-late", `"helm.sh/hook": "post-install, Post-Upgrade,test", "helm.sh/hook-weight": "1"`)+"\n",
		jsonObject("Pod", "b-job", `"helm.sh/hook": "pre-delete", "helm.sh/hook-delete-policy": "hook-failed,before-hook-creation"`)+"\n",
		jsonObject("ConfigMap", "c-config", `"helm.sh/hook": "pre-delete"`)+"\n",
		jsonObject("Pod", "test", `"helm.sh/hook": "test"`)+"\n",
		jsonObject("ConfigMap", "unknown", `"helm.sh/hook": "crd-install"`)+"\n",
		jsonObject("Pod", "ours", `"helm.sh/hook": "pre-delete", "davit.dev/hook": "pre-install"`)+"\n",
	))
	assert.Equal(t, []string{
		"c-config[pre-uninstall] 0 []", "b-job[pre-uninstall] 0 [failed before-creation]", "a-late[post-install post-upgrade] 1 []", "ours[pre-install] 0 []",
	}, hooks(b))
	assert.True(t, b.Hooks[0].SelfContained)
	assert.Equal(t, []string{"unknown"}, names(b.Objects()))
	assert.Equal(t, []string{"test[test] 0 []", "a-late[test] 1 []"}, hooks(&manifest.Bundle{Hooks: b.Tests}))
	assert.Empty(t, b.Warnings)

	// A stored revision comes back as it was.
	stored := &manifest.Bundle{Stages: []manifest.Stage{{Objects: parse(t, jsonObject("Pod", "a", `"helm.sh/hook": "pre-delete"`))}}}
	assert.Empty(t, render(t, fixed(stored)).Hooks)
}
