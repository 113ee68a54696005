package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pkg/errors"
	yamlv2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"
)

// syntaxTree parses a document. The tree is nil if the document holds only comments.
func syntaxTree(doc document) (*yaml.Node, error) {
	if doc.isJSON {
		r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(doc.text)), lines: lineCounter{text: doc.text}}
		r.UseNumber()
		root, err := r.node()
		if err != nil {
			return nil, &Error{Origin: doc.Origin, Err: err}
		}
		return root, nil
	}
	decoder := yaml.NewDecoder(bytes.NewReader(doc.text))
	var root, extra yaml.Node
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, yamlError(doc, err)
	}
	// The parser stops where the first value ends, and what follows would be lost in silence.
	if err := decoder.Decode(&extra); err == nil {
		return nil, invalid(doc.at(extra.Line), "a second document starts here: put --- on a line of its own")
	} else if !errors.Is(err, io.EOF) {
		return nil, yamlError(doc, err)
	}
	return root.Content[0], nil
}

// isLooseJSON reports whether doc is JSON but for what YAML reads as it was meant, such as a comma too many.
// Unquoted text is not: a // comment would become part of a key or a value.
func isLooseJSON(doc document) bool {
	if _, err := cost(doc); err != nil {
		return false
	}
	var unquoted func(n *yaml.Node) bool
	unquoted = func(n *yaml.Node) bool {
		return (n.Style == 0 && n.Tag == "!!str") || slices.ContainsFunc(n.Content, unquoted)
	}
	root, _ := syntaxTree(doc)
	return root != nil && !unquoted(root)
}

// jsonReader builds from JSON the tree that YAML gives. The YAML parser cannot: it refuses surrogate pairs and
// long keys.
type jsonReader struct {
	*json.Decoder
	lines lineCounter
}

func (r *jsonReader) node() (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, errors.Wrap(err, "read JSON")
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.lines.lineAt(int(r.InputOffset()))}
	switch token := token.(type) {
	case string:
		n.Value, n.Style = token, yaml.DoubleQuotedStyle
	case json.Number:
		n.Value = token.String()
		if _, err := token.Float64(); err != nil {
			n.Value = ".inf"
		}
	case bool:
		n.Value = strconv.FormatBool(token)
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.More() {
			child, err := r.node()
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.Token()
	}
	return n, errors.Wrap(err, "read JSON")
}

// jsonError describes the fault in the JSON value that starts at offset.
func jsonError(doc document, offset int) error {
	var syntax *json.SyntaxError
	if !errors.As(json.Unmarshal(doc.text[offset:], new(valueSize)), &syntax) {
		return invalid(doc.Origin, "broken JSON")
	}
	problem := syntax.Error()
	if rest, ok := strings.CutPrefix(problem, "invalid character '"); ok {
		// The character may be part of a secret.
		_, where, _ := strings.Cut(rest[1:], "' ")
		problem = "unexpected character " + where
	}
	lines := lineCounter{text: doc.text}
	return invalid(doc.at(lines.lineAt(offset+max(int(syntax.Offset)-1, 0))),
		"broken JSON: %s: check the commas, quotes and brackets, and remove any comment", problem)
}

// yamlError gives the parser's complaint its true line and a remedy, and keeps the document's text out of it.
func yamlError(doc document, err error) error {
	line, problem := cutLine(err)
	remedy := "check the indentation, and quote values that hold punctuation"
	switch {
	case strings.HasPrefix(problem, "unknown anchor '"):
		alias := "*" + strings.TrimSuffix(strings.TrimPrefix(problem, "unknown anchor '"), "' referenced")
		line = firstLine(doc.text, 1, func(l []byte) bool { return bytes.Contains(l, []byte(alias)) })
		problem, remedy = "an alias has no anchor in this document", "define the anchor, or quote a value that starts with *"
	case strings.HasPrefix(problem, "control characters"):
		line = firstLine(doc.text, 1, func(l []byte) bool {
			return bytes.ContainsFunc(l, func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' })
		})
		remedy = "remove the character, or escape it in double quotes"
	case strings.HasPrefix(problem, "exceeded max depth"):
		return &Error{Origin: doc.at(line), Err: tooDeep()}
	case strings.Contains(problem, "tab character"), strings.HasSuffix(problem, "cannot start any token"):
		tabbed := firstLine(doc.text, line, func(l []byte) bool { return bytes.HasPrefix(bytes.TrimLeft(l, " -"), []byte("\t")) })
		if tabbed > 0 && (tabbed == max(line, 1) || strings.Contains(problem, "tab character")) {
			line, problem, remedy = tabbed, "a tab is used for indentation", "indent with spaces"
		}
	case problem == "did not find expected key", problem == "did not find expected '-' indicator":
		// This version of the parser names the start of the enclosing block; the older one names the fault.
		if older := yamlv2.Unmarshal(doc.text, &struct{}{}); older != nil {
			line, _ = cutLine(older)
		}
		line++
	case strings.HasPrefix(problem, "did not find expected ',' or"), problem == "did not find expected node content",
		problem == "did not find expected <document start>", problem == "found undefined tag handle":
		// The parser counts the lines of these from 0.
		line++
	}
	if pasted := firstLine(doc.text, 1, looksPasted); pasted > 0 && pasted <= max(line, 1) {
		remedy = fmt.Sprintf("remove the no-break space or Markdown fence on line %d", doc.at(pasted).Line)
	}
	if bytes.HasPrefix(bytes.TrimSpace(doc.text), []byte("//")) {
		line, remedy = firstLine(doc.text, 1, func(l []byte) bool { return bytes.Contains(l, []byte("//")) }), "remove the // comment"
	}
	return invalid(doc.at(line), "broken YAML: %s: %s", problem, remedy)
}

// looksPasted reports whether a line has what copying from a web page leaves behind.
func looksPasted(line []byte) bool {
	return bytes.HasPrefix(line, []byte("```")) || bytes.Contains(line, []byte(":"+noBreakSpace)) ||
		bytes.HasPrefix(bytes.TrimLeft(line, " -"), []byte(noBreakSpace))
}

// cutLine splits "yaml: line 3: problem".
func cutLine(err error) (line int, problem string) {
	problem = strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(problem, "line "); ok {
		var number string
		number, problem, _ = strings.Cut(rest, ": ")
		line, _ = strconv.Atoi(number)
	}
	return line, problem
}
