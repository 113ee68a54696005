package helm

import (
	"encoding/base64"
	"slices"
	"strings"
)

// kindChecksum marks what is kept of a checksum: Call is the checksum, and Arguments the digest of its text without quotes.
const kindChecksum valueKind = "checksum"

// steadyChecksums keeps an annotation's checksum when its text has only lost the quotes round a generated value.
// Charts such as Grafana's quote a password when they generate it and not when they look it up, which would
// restart their pods at the first upgrade. It returns the checksums to keep.
func (k *keeper) steadyChecksums(r *rendering) (kept []*keptValue) {
	var pairs []string
	unquote := func(kind valueKind, value parts) {
		if kind == kindText && value != nil && len(value[0]) >= shortestToken {
			encoded := base64.StdEncoding.EncodeToString([]byte(value[0]))
			pairs = append(pairs, `"`+encoded+`"`, encoded)
		}
	}
	for _, v := range k.kept {
		unquote(v.Kind, v.parts)
	}
	for _, u := range k.order {
		unquote(u.Kind, u.value)
	}
	replacer, steady := strings.NewReplacer(pairs...), map[string]string{}
	for _, text := range r.Trace.Summed {
		bare, sum := replacer.Replace(text), strings.TrimPrefix(digestOf([]byte(text)), "sha256:")
		v := &keptValue{Kind: kindChecksum, Call: sum, Arguments: digestOf([]byte(bare)), parts: parts{}}
		if i := slices.IndexFunc(k.checksums, func(old *keptValue) bool { return old.Arguments == v.Arguments }); i >= 0 {
			v = k.checksums[i]
		} else if bare == text {
			continue
		}
		if steady[sum] == "" {
			steady[sum], kept = v.Call, append(kept, v)
		}
	}
	if len(steady) > 0 {
		for _, obj := range r.bundle.Objects() {
			replaceAnnotations(obj.Object, steady)
		}
	}
	return kept
}

// replaceAnnotations changes the values of an object's annotations, and those of the templates in it.
func replaceAnnotations(content table, with map[string]string) {
	for key, value := range content {
		inner, _ := value.(table)
		if key != "annotations" {
			replaceAnnotations(inner, with)
			continue
		}
		for name, value := range inner {
			if text, _ := value.(string); with[text] != "" {
				inner[name] = with[text]
			}
		}
	}
}
