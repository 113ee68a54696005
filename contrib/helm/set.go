package helm

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/davit/davit/contrib/internal/leaves"
	"github.com/davit/davit/manifest"
)

// Set returns a copy of base, which may be nil, with assignments in the syntax of helm's --set applied in order:
// "image.tag=1.2,replicas=3", "hosts={a,b}", "ports[0].name=web". A null is kept, so that it removes a default.
// The result suits any source that takes values. Its integers are int64, which a chart gets as those of a file.
func Set(base manifest.Values, assignments ...string) (manifest.Values, error) {
	return set(base, assignments, strvals.ParseInto)
}

// SetTyped is [Set] with each integer a [manifest.Int], so that a chart gets it as an integer, as with helm's --set.
func SetTyped(base manifest.Values, assignments ...string) (manifest.Values, error) {
	type fromBase int64
	vals, err := copyBase(base, assignments)
	if vals == nil {
		return nil, err
	}
	vals = leaves.Map(vals, func(n int64) fromBase { return fromBase(n) })
	if err := assign(vals, assignments, strvals.ParseInto); err != nil {
		return nil, err
	}
	vals = leaves.Map(vals, func(n int64) manifest.Int { return manifest.Int(n) })
	return leaves.Map(vals, func(n fromBase) int64 { return int64(n) }), nil
}

// SetString is [Set] with every value taken as a string, like helm's --set-string.
func SetString(base manifest.Values, assignments ...string) (manifest.Values, error) {
	return set(base, assignments, strvals.ParseIntoString)
}

func set(base manifest.Values, assignments []string, parse func(string, table) error) (manifest.Values, error) {
	vals, err := copyBase(base, assignments)
	if err == nil {
		err = assign(vals, assignments, parse)
	}
	if err != nil {
		return nil, err
	}
	return vals, nil
}

func copyBase(base manifest.Values, assignments []string) (manifest.Values, error) {
	if base == nil && len(assignments) == 0 {
		return nil, nil // no values and empty values differ: an upgrade reuses the last ones or resets them
	}
	vals, err := plainBut(base, manifest.MergeValues(base))
	return vals, invalid(err)
}

func assign(vals table, assignments []string, parse func(string, table) error) error {
	lists := indexes{lengths: map[string]int{}}
	for _, assignment := range assignments {
		key, value, _ := strings.Cut(assignment, "=")
		err := lists.admit(assignment)
		if err == nil {
			// Helm's error quotes the piece that it stumbled on, which after a comma is often part of a password.
			if err = parse(assignment, vals); err != nil && strings.Contains(value, ",") {
				err = errors.New(`want KEY=VALUE[,KEY=VALUE...], with a comma inside a value written as \,`)
			}
		}
		if err != nil {
			return invalid(errors.Wrapf(err, "set %.100s", key))
		}
	}
	return nil
}

// indexes counts the items that assignments make: a[9]=x fills a list of ten.
type indexes struct {
	// lengths are by the text that precedes an index.
	lengths map[string]int
	items   int
}

func (l *indexes) admit(assignment string) error {
	if !strings.Contains(assignment, "[") {
		return nil
	}
	// Any character may be escaped. What only looks like an index, in a value, seldom has what must follow one.
	index := regexp.MustCompile(`\[([-+\d\\]+)\]`)
	for _, piece := range regexp.MustCompile(`(?s)(\\.|[^\\,])+`).FindAllString(assignment, -1) {
		depth := 0
		for _, at := range index.FindAllStringSubmatchIndex(piece[:strings.LastIndex(piece, "=")+1], -1) {
			i, err := strconv.Atoi(strings.ReplaceAll(piece[at[2]:at[3]], `\`, ""))
			if err != nil || i > strvals.MaxIndex || !strings.Contains("[.=", piece[at[1]:at[1]+1]) {
				continue
			}
			if depth++; depth > maxSetDepth {
				return overLimit(maxSetDepth, "indexes in a key")
			}
			list := piece[:at[0]]
			l.items += max(i+1-l.lengths[list], 0)
			if l.lengths[list] = max(l.lengths[list], i+1); l.items > maxSetItems {
				return overLimit(maxSetItems, "list items, with those that an index skips")
			}
		}
	}
	return nil
}
