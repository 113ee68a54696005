package manifest

import (
	"bytes"
	"encoding/json"
	"io"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/pkg/errors"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	byteOrderMark = "\uFEFF"
	noBreakSpace  = "\u00A0"
)

// document is the text of one YAML or JSON document.
type document struct {
	// Origin is the place of the text's first line.
	Origin
	text   []byte
	isJSON bool
}

// at turns a line of the document, counted from 1, into a line of its file.
func (d document) at(line int) Origin { return Origin{File: d.File, Line: d.Line + max(line, 1) - 1} }

// cleanText returns data as UTF-8 with a line feed after every line. Clean data is not copied.
func cleanText(name string, data []byte) ([]byte, error) {
	// Both marks of UTF-16 start with a byte that UTF-8 never has. Its text grows by half at most.
	if len(data) > 0 && data[0] >= 0xFE {
		var err error
		if data, _, err = transform.Append(unicode.BOMOverride(transform.Nop), make([]byte, 0, len(data)*3/2), data); err != nil {
			return nil, &Error{Origin: Origin{File: name}, Err: errors.Wrap(err, "decode the text")}
		}
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		for i, c := range data {
			if c == '\r' {
				data[i] = '\n'
			}
		}
	}
	// Files that were joined with cat keep their byte order marks, which would become part of a key.
	if data = bytes.TrimLeft(data, byteOrderMark); bytes.Contains(data, []byte(byteOrderMark)) {
		data = bytes.ReplaceAll(data, []byte("\n"+byteOrderMark), []byte("\n"))
	}
	if !isText(data) {
		line := firstLine(data, 1, func(line []byte) bool { return !isText(line) })
		return nil, invalid(Origin{File: name, Line: line}, "this is not UTF-8 text: save the file as UTF-8")
	}
	if len(data) > 0 && data[len(data)-1] != '\n' {
		data = append(data[:len(data):len(data)], '\n')
	}
	return data, nil
}

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

// firstLine returns the number of the first line from the given one on that matches, or 0.
func firstLine(text []byte, from int, match func(line []byte) bool) int {
	n := 0
	for line := range bytes.Lines(text) {
		if n++; n >= from && match(line) {
			return n
		}
	}
	return 0
}

// split appends the documents of clean text to docs. A marker at the start of a line ends a document wherever it stands,
// so no parser is needed to find them, and the documents can be parsed in parallel.
func split(docs []document, name string, text []byte) (_ []document, err error) {
	start, startLine, offset, number := 0, 1, 0, 0
	for line := range bytes.Lines(text) {
		number++
		offset += len(line)
		rest, isMarker := cutMarker(line)
		if !isMarker {
			continue
		}
		docs, err = splitJSON(docs, document{Origin: Origin{name, startLine}, text: text[start : offset-len(line)]})
		if err != nil {
			return docs, err
		}
		start, startLine = offset, number+1
		if content := bytes.TrimSpace(rest); len(content) > 0 && content[0] != '#' {
			if rest[0] != ' ' && rest[0] != '\t' {
				return docs, invalid(Origin{name, number}, "text follows the document separator: put --- on a line of its own")
			}
			start, startLine = offset-len(line), number
		}
	}
	return splitJSON(docs, document{Origin: Origin{name, startLine}, text: text[start:]})
}

// cutMarker reports whether the line lies between documents, and returns what follows its marker.
func cutMarker(line []byte) (rest []byte, ok bool) {
	switch line[0] {
	case '-':
		return bytes.CutPrefix(line, []byte("---"))
	case '.':
		rest, ok = bytes.CutPrefix(line, []byte("..."))
		return rest, ok && (rest[0] == '\n' || rest[0] == ' ' || rest[0] == '\t')
	case '%':
		return nil, bytes.HasPrefix(line, []byte("%YAML "))
	}
	return nil, false
}

// splitJSON appends each value of a JSON stream, or else the whole of doc as YAML.
func splitJSON(docs []document, doc document) ([]document, error) {
	content := bytes.TrimSpace(doc.text)
	if len(content) == 0 {
		return docs, nil
	}
	if len(docs) >= maxDocuments {
		return docs, &Error{Origin: doc.Origin, Err: tooMany(maxDocuments, "documents")}
	}
	if content[0] != '{' && content[0] != '[' {
		return append(docs, doc), nil
	}
	before := len(docs)
	lines := lineCounter{text: doc.text}
	decoder := json.NewDecoder(bytes.NewReader(doc.text))
	for len(docs) <= maxDocuments {
		var size valueSize
		err := decoder.Decode(&size)
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if err != nil {
			// YAML's flow style starts in the same way.
			if len(docs)-before <= 1 && (!strings.EqualFold(path.Ext(doc.File), ".json") || isLooseJSON(doc)) {
				return append(docs[:before], doc), nil
			}
			return docs[:before], jsonError(doc, int(decoder.InputOffset()))
		}
		end := int(decoder.InputOffset())
		start := end - int(size)
		docs = append(docs, document{Origin: doc.at(lines.lineAt(start)), text: doc.text[start:end], isJSON: true})
	}
	return docs, &Error{Origin: doc.Origin, Err: tooMany(maxDocuments, "documents")}
}

// valueSize decodes any JSON value to its length.
type valueSize int

func (s *valueSize) UnmarshalJSON(data []byte) error {
	*s = valueSize(len(data))
	return nil
}

// lineCounter finds the lines of offsets that never decrease.
type lineCounter struct {
	text           []byte
	offset, breaks int
}

func (c *lineCounter) lineAt(offset int) int {
	c.breaks += bytes.Count(c.text[c.offset:offset], []byte("\n"))
	c.offset = offset
	return c.breaks + 1
}
