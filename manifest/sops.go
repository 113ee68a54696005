package manifest

import (
	"slices"
	"strings"

	"github.com/davit/davit/internal/fields"
)

const (
	// sopsPrefix starts each value that SOPS has encrypted.
	sopsPrefix = "ENC[AES256_GCM,"
	sopsRemedy = "decrypt it first, as with sops --decrypt"
)

// isSOPS reports whether a document is as SOPS wrote it: with its metadata under "sops", and with ciphertext.
func isSOPS(document map[string]any) bool {
	return fields.Map(document, "sops") != nil && holds(document, "ENC[", 0)
}

// decryptsItself reports whether an object is of a kind, such as SopsSecret, that a controller decrypts in the cluster.
func decryptsItself(object map[string]any) bool {
	kind, _ := object["kind"].(string)
	return strings.HasPrefix(strings.ToLower(kind), "sops")
}

// checkDecrypted refuses an object that is still encrypted. It names no field, since its kind and name may be ciphertext.
func checkDecrypted(object map[string]any, at Origin) error {
	if isSOPS(object) && !decryptsItself(object) {
		return invalid(at, "the manifest is encrypted with SOPS: %s", sopsRemedy)
	}
	return nil
}

func encryptedValues(at Origin) error {
	return invalid(at, "the values are from a file that is encrypted with SOPS: %s", sopsRemedy)
}

// deploysCiphertext reports whether a bundle was rendered from values that SOPS encrypted, even if they were cut
// from their metadata, and has no object that could be meant to carry them.
func deploysCiphertext(b *Bundle, given Values) bool {
	if !holds(given, sopsPrefix, 0) && !isSOPS(b.Values) {
		return false
	}
	objects := b.Objects()
	for _, hook := range b.Hooks {
		objects = append(objects, hook.Object)
	}
	return !slices.ContainsFunc(objects, func(obj Object) bool { return obj.Unstructured != nil && decryptsItself(obj.Object) })
}

// holds reports whether any string in value starts with prefix.
func holds(value any, prefix string, depth int) bool {
	if depth > maxDepth {
		return false
	}
	switch value := value.(type) {
	case string:
		return strings.HasPrefix(value, prefix)
	case map[string]any:
		for _, item := range value {
			if holds(item, prefix, depth+1) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return holds(item, prefix, depth+1) })
	}
	return false
}
