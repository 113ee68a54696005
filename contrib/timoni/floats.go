package timoni

import (
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"

	cueerrors "cuelang.org/go/cue/errors"

	"github.com/davit/davit/contrib/internal/leaves"
	"github.com/davit/davit/manifest"
)

// wholeFloats decides whether a whole float is written for CUE as 1.0 or as 1. A manifest.Float is meant as the
// first. A float64 may be either, since Go's JSON decoder makes one of every number, and is tried as the second.
// Where the schema wants the other, it gets that.
type wholeFloats struct {
	// swapped has the path of each, and is true where the first way was refused.
	swapped map[string]bool
}

// spell returns a copy of vals whose JSON is the CUE for them.
func (w *wholeFloats) spell(vals manifest.Values) manifest.Values {
	if w.swapped == nil {
		w.swapped = map[string]bool{}
	}
	return mapLeaves(vals, "", func(path string, value any) any {
		f, isFloat := value.(float64)
		typed, isTyped := value.(manifest.Float)
		if isTyped {
			f = float64(typed)
		}
		if !isFloat && !isTyped || !whole(f) {
			return value
		}
		swapped := w.swapped[path]
		if w.swapped[path] = swapped; isTyped == swapped {
			return f
		}
		return json.Number(strconv.FormatFloat(f, 'f', -1, 64) + ".0")
	}).(manifest.Values)
}

// learn reports whether err refuses a number that has not been written the other way yet.
func (w *wholeFloats) learn(err error) (news bool) {
	if len(w.swapped) == 0 {
		return false
	}
	mismatch := regexp.MustCompile(`mismatched types (int and float|float and int)`)
	for _, e := range cueerrors.Errors(err) {
		var path string
		for _, label := range e.Path() {
			if text, err := strconv.Unquote(label); err == nil {
				label = text
			}
			path += "." + label
		}
		for _, root := range []string{".values", ".timoni.instance.config"} {
			path, under := strings.CutPrefix(path, root)
			if swapped, known := w.swapped[path]; under && known && !swapped && mismatch.MatchString(cueerrors.String(e)) {
				w.swapped[path], news = true, true
			}
		}
	}
	return news
}

// whole reports whether JSON writes f as an integer.
func whole(f float64) bool { return f == math.Trunc(f) && math.Abs(f) < 1e21 }

// keepFloats returns a copy of values from a file, with each whole float marked as meant.
func keepFloats(vals manifest.Values) manifest.Values {
	return leaves.Map(vals, func(f float64) any {
		if whole(f) {
			return manifest.Float(f)
		}
		return f
	})
}

// mapLeaves is leaves.Map with paths.
func mapLeaves(value any, path string, f func(path string, value any) any) any {
	switch value := value.(type) {
	case manifest.Values:
		out := make(manifest.Values, len(value))
		for key, inner := range value {
			out[key] = mapLeaves(inner, path+"."+key, f)
		}
		return out
	case []any:
		out := make([]any, len(value))
		for i, inner := range value {
			out[i] = mapLeaves(inner, path+"."+strconv.Itoa(i), f)
		}
		return out
	}
	return f(path, value)
}
