package mirror

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/davit/davit/manifest"
)

// use is a place where an object names an image.
type use struct {
	image, place string
	// set is nil outside the pod template of a built-in kind.
	set func(string)
	// guessed says that only the form of the text points to an image.
	guessed bool
}

func usesIn(b *manifest.Bundle) (all []use) {
	for _, obj := range b.Objects() {
		all = append(all, uses(obj)...)
	}
	for _, hook := range slices.Concat(b.Hooks, b.Tests) {
		all = append(all, uses(hook.Object)...)
	}
	return all
}

func uses(obj manifest.Object) []use {
	if obj.Unstructured == nil || obj.GetKind() == "Secret" || obj.GetKind() == "CustomResourceDefinition" {
		return nil
	}
	f := finder{object: obj.GetKind() + "/" + obj.GetName(), builtIn: scheme.Scheme.IsGroupRegistered(obj.GroupVersionKind().Group)}
	for _, key := range slices.Sorted(maps.Keys(obj.Object)) {
		if key != "metadata" && key != "status" {
			f.visit(obj.Object, key, key, "")
		}
	}
	return f.found
}

type finder struct {
	object  string
	builtIn bool
	found   []use
}

// visit looks at one field of parent, which is an item of the list of that name if it has one.
func (f *finder) visit(parent map[string]any, key, path, list string) {
	text, _ := parent[key].(string)
	fields, _ := parent[key].(map[string]any)
	volume, _ := fields["reference"].(string)
	switch {
	case key == "metadata":
	case key == "image" && f.builtIn && text != "" && (list == "containers" || list == "initContainers"):
		f.add(use{image: text, set: func(image string) { parent[key] = image }}, path)
	case key == "image" && f.builtIn && volume != "" && list == "volumes":
		f.add(use{image: volume, set: func(image string) { fields["reference"] = image }}, path)
	case (key == "image" || key == "imageName") && !f.builtIn && joined(parent[key]) != "":
		f.add(use{image: joined(parent[key])}, path)
	default:
		f.search(parent[key], path, key)
	}
}

func (f *finder) search(value any, path, key string) {
	switch v := value.(type) {
	case map[string]any:
		for _, inner := range slices.Sorted(maps.Keys(v)) {
			f.visit(v, inner, path+"."+inner, key)
		}
	case []any:
		for i, item := range v {
			f.search(item, fmt.Sprintf("%s[%d]", path, i), key)
		}
	case string:
		// Operators take the images of the pods that they make as arguments, such as --agent=example.com/agent:1.
		if text := v[strings.LastIndexByte(v, '=')+1:]; isFull(text) {
			f.add(use{image: text, guessed: true}, path)
		}
	}
}

func (f *finder) add(u use, path string) {
	u.place = f.object + " " + path
	f.found = append(f.found, u)
}

// isFull reports whether text is an image with a registry, and a tag or a digest.
func isFull(text string) bool {
	const longest = 1 << 10
	host, _, hasPath := strings.Cut(text, "/")
	if len(text) > longest || !hasPath || !strings.Contains(host, ".") {
		return false
	}
	named, err := reference.ParseNormalizedNamed(text)
	return err == nil && !reference.IsNameOnly(named)
}

// joined returns the image in a custom resource's field, which may have it in parts, or "".
func joined(value any) string {
	image, _ := value.(string)
	fields, _ := value.(map[string]any)
	for _, part := range [][3]string{{"", "registry", "/"}, {"", "repository", ""}, {"", "reference", ""}, {":", "tag", ""}, {"@", "digest", ""}} {
		if text, _ := fields[part[1]].(string); text != "" {
			image += part[0] + text + part[2]
		}
	}
	if _, ok := spelt(image); !ok {
		return ""
	}
	return image
}
