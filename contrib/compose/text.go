package compose

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/input"
	"github.com/davit/davit/contrib/internal/limit"
)

func readBytes(name string, budget *input.Budget) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, input.Error(name, 0, err)
	}
	defer func() { _ = f.Close() }()
	return readAll(name, f, budget)
}

func readAll(name string, r io.Reader, budget *input.Budget) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit.ComposeBytes+1))
	if len(data) > limit.ComposeBytes {
		err = errors.Errorf("the file is over the limit of %d MiB: split it", limit.ComposeBytes>>20)
	} else if err == nil {
		err = budget.Spend(len(data), 0)
	}
	if err != nil {
		return nil, input.Error(name, 0, err)
	}
	return data, nil
}

// readText reads a file as UTF-8, with a line feed after every line.
func readText(name string, budget *input.Budget) ([]byte, error) {
	data, err := readBytes(name, budget)
	if err != nil {
		return nil, err
	}
	return asText(name, data)
}

func asText(name string, data []byte) ([]byte, error) {
	data, err := input.Text(name, data)
	if err == nil && !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n')
	}
	return data, err
}

// resolve returns the path of a file that is named from dir.
func resolve(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// explain rewrites an error of compose-go so that it has a remedy and quotes no value, which may be secret.
func explain(err error) error {
	message := err.Error()
	for _, rule := range []struct{ pattern, replacement string }{
		{`^failed to read : (line \d+: )?`, ""},
		{`(?s)(unexpected character .* in variable name|key cannot contain a space).*`, "a variable's name is malformed: write NAME=value"},
		{`(?s)(unterminated quoted value).*`, "$1: close the quote"},
		{`(?s)Invalid template: .*`, "a $$ starts no variable: write $$$$, or put the value in single quotes"},
		{`(?s)\.\nYou may need to escape.*`, ": write $$$$ for a $$ that starts no variable"},
		{`(refers to undefined (volume|network|secret|config) \S+): invalid compose project`, "$1: declare it under the top-level key ${2}s"},
		{`(has neither an image) nor a build context specified.*`, "$1 nor a build: add image"},
		{`(depends on undefined service \S+): invalid compose project`, "$1: correct depends_on, or turn on that service's profile"},
		{`(required variable \S+ is missing a value.*)`, "$1: set it in .env"},
		{`(additional properties .* not allowed)`, "$1: check the spelling and the indentation"},
		{` false schema$`, " is not a key of Compose: check the spelling and the indentation"},
	} {
		message = regexp.MustCompile(rule.pattern).ReplaceAllString(message, rule.replacement)
	}
	return errors.New(message)
}
