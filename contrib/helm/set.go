package helm

import (
	"strings"

	"github.com/pkg/errors"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/davit/davit/manifest"
)

// Set returns a copy of base, which may be nil, with assignments in the syntax of helm's --set applied in order:
// "image.tag=1.2,replicas=3", "hosts={a,b}", "ports[0].name=web". A null is kept, so that it removes a default.
// The result suits any source that takes values.
func Set(base manifest.Values, assignments ...string) (manifest.Values, error) {
	return assign(base, assignments, strvals.ParseInto)
}

// SetString is [Set] with every value taken as a string, like helm's --set-string.
func SetString(base manifest.Values, assignments ...string) (manifest.Values, error) {
	return assign(base, assignments, strvals.ParseIntoString)
}

func assign(base manifest.Values, assignments []string, parse func(string, table) error) (manifest.Values, error) {
	if base == nil && len(assignments) == 0 {
		return nil, nil // no values and empty values differ: an upgrade reuses the last ones or resets them
	}
	vals, err := plain(base)
	if err != nil {
		return nil, invalid(err)
	}
	for _, assignment := range assignments {
		err := parse(assignment, vals)
		if err == nil {
			continue
		}
		// Helm's error quotes the piece that it stumbled on, which after a comma is often part of a password.
		key, value, _ := strings.Cut(assignment, "=")
		if strings.Contains(value, ",") {
			err = errors.New(`want KEY=VALUE[,KEY=VALUE...], with a comma inside a value written as \,`)
		}
		return nil, invalid(errors.Wrapf(err, "set %s", key))
	}
	return vals, nil
}
