package compose

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/pkg/errors"
)

// variables expands references. compose-go logs each one that is unset, even when told not to if it is nested,
// so it must never meet one.
type variables struct {
	// reference matches $$, $NAME and ${NAME}.
	reference *regexp.Regexp
	warn      func(string)
}

func newVariables(warn func(string)) variables {
	return variables{reference: regexp.MustCompile(`\$\$|\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}`), warn: warn}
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
	out, err := template.Substitute(text, lookup)
	return out, errors.WithStack(err)
}

// readFile adds the variables in an env file to into. References look at outer first.
func (v variables) readFile(name, format string, into, outer map[string]string) error {
	text, err := readText(name)
	if err != nil {
		return err
	}
	if format == "raw" {
		for line := range strings.Lines(string(text)) {
			if key, value, ok := strings.Cut(strings.TrimLeft(line, " \t"), "="); ok && !strings.HasPrefix(key, "#") {
				into[key] = strings.TrimSuffix(value, "\n")
			}
		}
		return nil
	}
	plain := map[string]bool{}
	for _, ref := range v.reference.FindAll(text, -1) {
		plain[string(bytes.Trim(ref, "${}"))] = true
	}
	// These forms tell unset from empty, so their variables must stay unset.
	for _, match := range regexp.MustCompile(`\$\{(\w+)[-+?]`).FindAllSubmatch(text, -1) {
		delete(plain, string(match[1]))
	}
	warned := false
	err = dotenv.ParseWithFormat(bytes.NewReader(text), "the file", into, func(key string) (string, bool) {
		if value, ok := outer[key]; ok {
			return value, true
		}
		value, ok := into[key]
		if !ok && plain[key] && !warned {
			// The name is left out: it is often the rest of a password.
			v.warn(name + ": a value holds a $ and a variable that is not set, which is read as empty: set it, or use single quotes")
			warned = true
		}
		return value, ok || plain[key]
	}, format)
	if err != nil {
		return explain(name, err)
	}
	return nil
}
