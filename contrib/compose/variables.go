package compose

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/input"
)

// variables expands references. compose-go logs each one that is unset, even when told not to if it is nested,
// so it must never meet one.
type variables struct {
	// reference matches $$, $NAME and ${NAME}.
	reference *regexp.Regexp
	budget    *input.Budget
	warn      func(string)
	// telling collects the variables for which unset and empty may differ. blank, unless it is nil, collects those
	// that an env file finds unset.
	telling, blank map[string]bool
}

func newVariables(budget *input.Budget, warn func(string)) variables {
	return variables{reference: regexp.MustCompile(`\$\$|\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}`), budget: budget, warn: warn, telling: map[string]bool{}}
}

func (v variables) unset(name string) {
	v.warn(fmt.Sprintf("the variable %s is not set and is read as empty: set it in .env", name))
}

func (v variables) substitute(text string, lookup template.Mapping) (string, error) {
	if !strings.Contains(text, "$") {
		return text, nil
	}
	text = v.reference.ReplaceAllStringFunc(text, func(ref string) string {
		name := strings.Trim(ref, "${}")
		if _, set := lookup(name); set || name == "" {
			return ref
		}
		v.unset(name)
		return "${" + name + ":-}"
	})
	if err := v.scan(text); err != nil {
		return "", err
	}
	out, err := template.Substitute(text, v.counted(lookup))
	return out, cmp.Or(v.budget.Err(), errors.WithStack(err))
}

// scan counts each line once for every ${ in it, since compose-go searches the rest of the line anew at each.
func (v variables) scan(text string) error {
	for line := range strings.Lines(text) {
		if err := v.budget.Spend(len(line)*strings.Count(line, "${"), 0); err != nil {
			return err
		}
	}
	return nil
}

// counted counts the values that lookup gives. Past the limit they are empty, which ends their growth.
func (v variables) counted(lookup func(string) (string, bool)) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, set := lookup(name)
		if v.budget.Spend(len(value), 0) != nil {
			return "", true
		}
		return value, set
	}
}

// readOptional is readFile for a .env, which may be missing, or be a folder such as Python's virtual environment.
func (v variables) readOptional(name string, into, outer map[string]string) error {
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) || (err == nil && info.IsDir()) {
		return nil
	}
	return v.readFile(name, "", into, outer)
}

// readFile adds the variables in an env file to into. References look at outer first.
func (v variables) readFile(name, format string, into, outer map[string]string) error {
	text, err := readText(name, v.budget)
	if err == nil {
		err = input.CheckDecryptedEnv(name, text)
	}
	if err != nil {
		return err
	}
	before := len(into)
	if format == "raw" {
		readRaw(string(text), into, v.counted(types.Mapping(outer).Resolve))
	} else if v.scan(string(text)) == nil {
		err = v.parse(name, text, format, into, outer)
	}
	if v.budget.Spend(0, len(into)-before) != nil {
		return input.Error(name, 0, v.budget.Err())
	}
	return err
}

// readRaw takes each value as it stands. A bare name passes on the outer variable.
func readRaw(text string, into map[string]string, outer func(string) (string, bool)) {
	for line := range strings.Lines(text) {
		key, value, set := strings.Cut(strings.TrimLeft(strings.TrimSuffix(line, "\n"), " \t"), "=")
		if !set {
			value, set = outer(key)
		}
		if set && !strings.HasPrefix(key, "#") {
			into[key] = value
		}
	}
}

// plainMark ends the name in a reference for which an unset variable is empty, while compose-go reads an env file.
const plainMark = "_davitPlain"

func (v variables) parse(name string, text []byte, format string, into, outer map[string]string) error {
	// These forms tell unset from empty. A lookup cannot tell them from plain references, unless those are marked.
	telling := map[string]bool{}
	for _, match := range regexp.MustCompile(`\$\{(\w+)[-+?]`).FindAllSubmatch(text, -1) {
		telling[string(match[1])], v.telling[string(match[1])] = true, true
	}
	plain := map[string]bool{}
	text = regexp.MustCompile(`\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}`).ReplaceAllFunc(text, func(ref []byte) []byte {
		key := bytes.Trim(ref, "${}")
		if telling[string(key)] {
			ref = bytes.Replace(ref, key, slices.Concat(key, []byte(plainMark)), 1)
		}
		plain[string(bytes.Trim(ref, "${}"))] = true
		return ref
	})
	warned := false
	err := dotenv.ParseWithFormat(bytes.NewReader(text), "", into, v.counted(func(asked string) (string, bool) {
		key := strings.TrimSuffix(asked, plainMark)
		if value, ok := outer[key]; ok {
			return value, true
		}
		value, ok := into[key]
		if !ok && plain[asked] && v.blank != nil {
			v.blank[key] = true
		}
		if !ok && plain[asked] && !warned {
			// The name is left out: it is often the rest of a password.
			v.warn(name + ": a value holds a $ and a variable that is not set, which is read as empty: set it, or use single quotes")
			warned = true
		}
		return value, ok || plain[asked]
	}), format)
	for key, value := range into { // a reference that was quoted or escaped is text
		into[key] = strings.ReplaceAll(value, plainMark, "")
	}
	if err != nil {
		return input.Error(name, faultyLine(string(text), err), explain(err))
	}
	return nil
}

// faultyLine returns the line of an env file that an error of compose-go is about, or 0.
func faultyLine(text string, err error) int {
	var invalid *template.InvalidTemplateError
	var missing *template.MissingRequiredError
	at := -1
	switch _, open, isOpen := strings.Cut(err.Error(), "unterminated quoted value "); {
	case errors.As(err, &invalid):
		at = strings.Index(text, invalid.Template)
	case errors.As(err, &missing):
		if found := regexp.MustCompile(`\$\{` + regexp.QuoteMeta(missing.Variable) + `:?\?`).FindStringIndex(text); found != nil {
			at = found[0]
		}
	case isOpen:
		// The line that compose-go gives is the file's last.
		at = strings.LastIndex(text, open+"\n")
	default:
		number, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "failed to read : line "), ":")
		line, _ := strconv.Atoi(number)
		return line
	}
	if at < 0 {
		return 0
	}
	return strings.Count(text[:at], "\n") + 1
}
