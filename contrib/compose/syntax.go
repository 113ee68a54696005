package compose

import (
	"bytes"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/contrib/internal/input"
	"github.com/davit/davit/manifest"
)

// syntax is a tree and the name of its file.
type syntax struct {
	name string
	root *yaml.Node
}

// readDocuments returns a Compose file's text and its documents. The text is nil if it also holds empty ones, such
// as that after a final ---, which compose-go refuses.
func readDocuments(name string, budget *input.Budget) ([]byte, []syntax, error) {
	text, err := readText(name, budget)
	if err != nil {
		return nil, nil, err
	}
	return parseDocuments(name, text, budget)
}

// givenDocuments is readDocuments for a file whose contents are at hand.
func givenDocuments(name string, data []byte, budget *input.Budget) ([]byte, []syntax, error) {
	data, err := readAll(name, bytes.NewReader(data), budget)
	if err == nil {
		data, err = asText(name, data)
	}
	if err != nil {
		return nil, nil, err
	}
	return parseDocuments(name, data, budget)
}

func parseDocuments(name string, text []byte, budget *input.Budget) ([]byte, []syntax, error) {
	text = input.JSONAsYAML(text)
	roots, err := budget.Documents(name, text)
	var docs []syntax
	for _, root := range roots {
		switch {
		case root.Tag == "!!null":
			text = nil
		case root.Kind != yaml.MappingNode:
			return nil, nil, input.Error(name, root.Line, errors.New("this is no Compose file: it starts with the key services"))
		default:
			docs = append(docs, syntax{name: name, root: root})
		}
	}
	return text, docs, err
}

// addFile surveys one of the project's main files, and returns the text that compose-go is to read.
func (s survey) addFile(name string, given []byte) (text []byte, err error) {
	var docs []syntax
	if given != nil {
		text, docs, err = givenDocuments(name, given, s.budget)
	} else {
		text, docs, err = readDocuments(name, s.budget)
	}
	if err != nil {
		return nil, err
	}
	for _, doc := range docs {
		if skipEnvFiles(doc.root) {
			text = nil
		}
		if err := s.document(doc); err != nil {
			return nil, err
		}
	}
	if text != nil {
		return text, nil
	}
	text = []byte{}
	for _, doc := range docs {
		data, err := yaml.Marshal(doc.root)
		if err != nil {
			return nil, input.Error(name, doc.root.Line, err)
		}
		text = append(append(text, "---\n"...), data...)
	}
	return text, nil
}

// skipEnvFiles keeps compose-go from reading the project's .env again for each included file beside it. Its own
// reading logs, and takes only UTF-8.
func skipEnvFiles(root *yaml.Node) (changed bool) {
	includes := input.Value(root, "include")
	if includes == nil || includes.Kind != yaml.SequenceNode {
		return false
	}
	word := func(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }
	for i, item := range includes.Content {
		if item.Kind == yaml.ScalarNode && item.Anchor == "" && filepath.Dir(item.Value) == "." && !strings.Contains(item.Value, "$") {
			includes.Content[i] = &yaml.Node{
				Kind: yaml.MappingNode, Line: item.Line, Content: []*yaml.Node{word("path"), item, word("env_file"), word("/dev/null")},
			}
			changed = true
		}
	}
	return changed
}

// origin returns where the key at path, or else the longest part of the path, is written.
func (p *project) origin(path ...string) manifest.Origin {
	best, bestDepth := manifest.Origin{}, -1
	for _, file := range p.files {
		n, at, depth := file.root, manifest.Origin{File: file.name}, 0
		for i := 0; i < len(path) && depth == i; i++ {
			for key, value := range input.Entries(n) {
				if key.Value == path[i] {
					n, at.Line, depth = value, key.Line, depth+1
					break
				}
			}
		}
		if depth > bestDepth {
			best, bestDepth = at, depth
		}
	}
	return best
}

// blame returns where the key is written that a message of compose-go speaks of.
func (p *project) blame(message string) manifest.Origin {
	message = strings.NewReplacer(`service "`, "services.", "[", ".", "]", "").Replace(message)
	path := regexp.MustCompile(`\b(services|volumes|networks|secrets|configs)\.[\w.-]+`).FindString(message)
	return p.origin(strings.Split(path, ".")...)
}
