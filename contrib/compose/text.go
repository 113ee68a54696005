package compose

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"regexp"
	"unicode/utf8"

	"github.com/pkg/errors"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/davit/davit/manifest"
)

// maxFileBytes bounds each file that is read. It is also all that a ConfigMap or Secret can hold.
const maxFileBytes = 1 << 20

func readBytes(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, fileError(name, err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, fileError(name, err)
	}
	if len(data) > maxFileBytes {
		return nil, fileError(name, errors.New("the file is over the limit of 1 MiB: split it"))
	}
	return data, nil
}

// readText reads a file as UTF-8, with a line feed after every line.
func readText(name string) ([]byte, error) {
	data, err := readBytes(name)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fileError(name, err)
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, &manifest.Error{Origin: manifest.Origin{File: name, Line: number}, Err: errors.New("this is not UTF-8 text: save the file as UTF-8")}
		}
	}
	if !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n')
	}
	return data, nil
}

func fileError(name string, err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) && pathErr.Path == name {
		err = pathErr.Err
	}
	return &manifest.Error{Origin: manifest.Origin{File: name}, Err: err}
}

// explain rewrites an error of compose-go so that it has a remedy and quotes no value, which may be secret.
func explain(file string, err error) error {
	message := err.Error()
	for _, rule := range []struct{ pattern, replacement string }{
		{`(?s)unexpected character .* in variable name.*`, "a variable's name is malformed: write NAME=value"},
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
	return fileError(file, errors.New(message))
}
