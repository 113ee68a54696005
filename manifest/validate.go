package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/fields"
)

// describe names an object in a message, as far as it has a kind and a name.
func describe(obj Object) string {
	text := clip(obj.GetKind())
	if text == "" {
		text = "object"
	}
	if name := obj.GetName(); name != "" {
		text += "/" + clip(name)
	}
	if !strconv.CanBackquote(text) {
		return strconv.Quote(text)
	}
	return text
}

// clip shortens text that is too long for a name or a key, since many messages may repeat it.
func clip(text string) string {
	const longest = 320
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest], "") + "..."
}

// checkIdentity returns what keeps obj from being addressed. A generateName passes for a name.
func checkIdentity(obj Object) error {
	kind, name, namespace := obj.GetKind(), obj.GetName(), obj.GetNamespace()
	if name == "" {
		name = obj.GetGenerateName()
	}
	gv, err := schema.ParseGroupVersion(obj.GetAPIVersion())
	var problem string
	switch {
	case kind == "":
		problem = "kind is missing: add it, or move a file that is no manifest out of the folder"
	case gv.Group == "kustomize.config.k8s.io", kind == "Kustomization" && obj.GetAPIVersion() == "":
		problem = "this is input for kustomize: read its folder with the kustomize source"
	case obj.GetAPIVersion() == "":
		problem = "apiVersion is missing: add it, such as v1 or apps/v1"
	case err != nil || !isPathSegment(gv.Version) || (gv.Group != "" && !isPathSegment(gv.Group)):
		problem = fmt.Sprintf("apiVersion %.100q is malformed: write version or group/version", obj.GetAPIVersion())
	case !isPathSegment(kind):
		problem = "kind is malformed: write one word, such as Deployment"
	case name == "":
		problem = "metadata.name is missing: add it"
	case !isPathSegment(name):
		problem = `metadata.name cannot be part of a URL: it may not be "." or "..", or hold "/", "%" or control characters`
	case namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0:
		problem = fmt.Sprintf("metadata.namespace %.100q is malformed: use at most 63 lower-case letters, digits and dashes", namespace)
	default:
		return nil
	}
	return invalid(obj.Origin, "%s: %s", describe(obj), problem)
}

func isPathSegment(s string) bool {
	return s != "" && s != "." && s != ".." && !strings.ContainsAny(s, "/%") && !strings.ContainsFunc(s, unicode.IsControl)
}

// directives are what an object's annotations say about its place in the bundle.
type directives struct {
	stage int
	// hook has no phases for an ordinary object.
	hook Hook
}

// readDirectives checks every annotation of ours on obj. The fields to ignore are left to the engine, which
// knows their syntax.
func readDirectives(obj Object, found *findings) directives {
	var d directives
	annotations := fields.Map(obj.Object, "metadata", "annotations")
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if !strings.HasPrefix(key, "davit.dev/") {
			continue
		}
		value, _ := annotations[key].(string)
		var want string
		switch key {
		case AnnotationStage:
			d.stage, want = integer(value)
		case AnnotationHookWeight:
			d.hook.Weight, want = integer(value)
		case AnnotationHook:
			d.hook.Phases, want = listOf(value, append(phases(), Test))
		case AnnotationHookDelete:
			d.hook.Delete, want = listOf(value, deletePolicies())
		case AnnotationPrune:
			want = oneOf(value, "keep")
		case AnnotationRecreate:
			want = oneOf(value, "if-immutable", "always")
		case AnnotationCreateOnly, AnnotationRestartOnConfig:
			want = oneOf(value, "true", "false")
		case AnnotationWait:
			want = oneOf(value, "skip")
		case AnnotationIgnoreFields:
		default:
			found.failf(obj.Origin, "%s: the annotation %.100q is unknown: davit.dev/ has stage, hook, hook-weight, hook-delete, "+
				"prune, recreate, create-only, wait, ignore-fields and restart-on-config", describe(obj), key)
		}
		if want != "" {
			found.failf(obj.Origin, "%s: the annotation %s is %.100q: write %s", describe(obj), key, value, want)
		}
	}
	return d
}

func phases() []Phase {
	return []Phase{PreInstall, PostInstall, PreUpgrade, PostUpgrade, PreRollback, PostRollback, PreUninstall, PostUninstall}
}

func deletePolicies() []DeletePolicy {
	return []DeletePolicy{DeleteBeforeCreation, DeleteOnSuccess, DeleteOnFailure}
}

// integer parses value. Like oneOf and listOf, it says what is wanted if the value is wrong.
func integer(value string) (n int, want string) {
	n, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil {
		return 0, `an integer in quotes, such as "1"`
	}
	return n, ""
}

func oneOf[T ~string](value T, allowed ...T) (want string) {
	if slices.Contains(allowed, value) {
		return ""
	}
	quoted := make([]string, len(allowed))
	for i, word := range allowed {
		quoted[i] = strconv.Quote(string(word))
	}
	return strings.Join(quoted, " or ")
}

func listOf[T ~string](value string, allowed []T) (list []T, want string) {
	for word := range strings.SplitSeq(value, ",") {
		item := T(strings.TrimSpace(word))
		if want := oneOf(item, allowed...); want != "" {
			return nil, want + ", or several with commas between"
		}
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list, ""
}
