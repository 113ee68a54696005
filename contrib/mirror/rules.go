package mirror

import (
	"cmp"
	_ "crypto/sha256" // for references with a digest
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/pkg/errors"
)

type rule struct{ from, to string }

// rules are spelt out, the longest first.
type rules []rule

func parseRules(prefixes map[string]string) (all rules, _ error) {
	for _, given := range slices.Sorted(maps.Keys(prefixes)) {
		from, to := strings.TrimSuffix(given, "/"), strings.TrimSuffix(prefixes[given], "/")
		starts := readings(from)
		if len(starts) == 0 || len(readings(to)) == 0 {
			// It is not quoted, since a mistaken URL may hold a password.
			return nil, errors.New("an image map has a registry or the start of an image's name on each side, such as " +
				"docker.io=mirror.example.com/hub, with no scheme and no login")
		}
		for _, start := range starts {
			all = append(all, rule{start, to})
		}
	}
	slices.SortStableFunc(all, func(a, b rule) int { return cmp.Or(len(b.from)-len(a.from), cmp.Compare(a.from, b.from)) })
	for i := 1; i < len(all); i++ {
		if a, b := all[i-1], all[i]; a.from == b.from && a.to != b.to {
			return nil, errors.Errorf("the image map leads %s to both %s and %s", a.from, a.to, b.to)
		}
	}
	return all, nil
}

// readings spells out a prefix. It may be a registry or a folder there, as well as an image: "bitnami" is both
// docker.io/bitnami and docker.io/library/bitnami.
func readings(prefix string) (all []string) {
	const below = "/a/b"
	if folder, ok := spelt(prefix + below); ok {
		all = append(all, strings.TrimSuffix(folder, below))
	}
	if image, ok := spelt(prefix); ok {
		all = append(all, image)
	}
	return all
}

func spelt(image string) (string, bool) {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return "", false
	}
	return named.String(), true
}

// cut returns what follows prefix in an image, if that ends a part of it. After a registry alone a colon starts a port.
func cut(image, prefix string) (string, bool) {
	rest, ok := strings.CutPrefix(image, prefix)
	return rest, ok && (rest == "" || rest[0] == '/' || strings.Contains(prefix, "/") && (rest[0] == ':' || rest[0] == '@'))
}

// apply returns an image as it is unless a rule matches. One that is malformed is left for the kubelet to refuse.
func (r rules) apply(image string) (string, error) {
	full, _ := spelt(image)
	for _, rule := range r {
		if rest, ok := cut(full, rule.from); ok {
			if _, ok := spelt(rule.to + rest); !ok {
				return "", errors.Errorf("the image map makes %s of %s, which is no image's name", rule.to+rest, image)
			}
			return rule.to + rest, nil
		}
	}
	return image, nil
}

// leadsTo reports whether an image is in a mirror already.
func (r rules) leadsTo(image string) bool {
	return slices.ContainsFunc(r, func(rule rule) bool { _, ok := cut(image, rule.to); return ok })
}
