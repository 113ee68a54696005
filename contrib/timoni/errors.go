package timoni

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	cueerrors "cuelang.org/go/cue/errors"
	"cuelang.org/go/cue/literal"
	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/hide"
	"github.com/davit/davit/manifest"
)

const (
	maxFaults    = 10
	maxPositions = 4
)

// describe rewrites CUE's errors as one line each, with the files and lines that meet in it. CUE quotes the
// values that it refuses, which may be secret, so the messages pass through conceal.
func describe(err error, conceal func(string) string) error {
	var fault cueerrors.Error
	if errors.Is(err, manifest.ErrInvalid) || !errors.As(err, &fault) {
		return err
	}
	faults := cueerrors.Errors(cueerrors.Sanitize(fault))
	// A wrong value is reported again wherever it is used.
	inValues := func(e cueerrors.Error) bool { return len(e.Path()) > 0 && e.Path()[0] == "values" }
	onlyValues := slices.ContainsFunc(faults, inValues)
	var lines []string
	for _, e := range faults {
		format, _ := e.Msg()
		if onlyValues && !inValues(e) || len(faults) > 1 && strings.HasSuffix(format, "empty disjunction:") {
			continue
		}
		where := strings.Join(e.Path(), ".")
		line := conceal(unmounted(strings.TrimPrefix(cueerrors.String(e), where+": ")))
		if where != "" {
			line = where + ": " + line
		}
		if places := placesOf(e); len(places) > 0 {
			line = places[0] + ": " + line
			if len(places) > 1 {
				line += " (see also " + strings.Join(places[1:], ", ") + ")"
			}
		}
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if extra := len(lines) - maxFaults; extra > 0 {
		lines = append(lines[:maxFaults], fmt.Sprintf("and %d more", extra))
	}
	return errors.New(strings.Join(lines, "\n  "))
}

func placesOf(e cueerrors.Error) []string {
	var own, vendored []string
	for _, pos := range cueerrors.Positions(e) {
		place := originAt(pos).String()
		switch {
		case pos.Filename() == "" || filepath.Base(pos.Filename()) == generatedFile:
		case slices.Contains(own, place) || slices.Contains(vendored, place):
		case strings.HasPrefix(place, "cue.mod/"):
			vendored = append(vendored, place)
		default:
			own = append(own, place)
		}
	}
	places := slices.Concat(own, vendored)
	return places[:min(len(places), maxPositions)]
}

// hiding returns a function that hides the strings among vals.
func hiding(vals manifest.Values) func(string) string {
	return func(message string) string { return hide.Texts(message, hide.Strings(vals), literal.String.Quote) }
}

// hideAll hides every string, for errors in a values file, where all strings are the user's.
func hideAll(message string) string {
	if strings.HasPrefix(message, "reference ") || strings.HasPrefix(message, "expected ") && !strings.Contains(message, "'STRING'") {
		return message // what is quoted is a name, or punctuation
	}
	return regexp.MustCompile(`"(\\.|[^"\\])*"|'(\\.|[^'\\])*'`).ReplaceAllString(message, `"`+hide.Mask+`"`)
}
