package compose

import (
	"bytes"
	"io"
	"path/filepath"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/manifest"
)

// syntax is a document's tree, kept for its line numbers.
type syntax struct {
	name string
	root *yaml.Node
}

// addFile keeps a file's trees, and returns the text that compose-go is to read.
func (p *project) addFile(name string, text []byte) ([]byte, error) {
	var roots []*yaml.Node
	changed := false
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, errors.WithStack(err)
		}
		// compose-go refuses an empty document, such as the one after a final ---.
		root := doc.Content[0]
		if root.Kind != yaml.MappingNode {
			changed = true
			continue
		}
		changed = skipEnvFiles(root) || changed
		roots, p.files = append(roots, root), append(p.files, syntax{name: name, root: root})
	}
	if !changed {
		return text, nil
	}
	text = []byte{}
	for _, root := range roots {
		data, err := yaml.Marshal(root)
		if err != nil {
			return nil, errors.WithStack(err)
		}
		text = append(append(text, "---\n"...), data...)
	}
	return text, nil
}

// skipEnvFiles keeps compose-go from reading the project's .env again for each included file beside it. Its own
// reading logs, and takes only UTF-8.
func skipEnvFiles(root *yaml.Node) (changed bool) {
	_, includes := entry(root, "include")
	if includes == nil {
		return false
	}
	word := func(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }
	for i, item := range includes.Content {
		if item.Kind == yaml.ScalarNode && item.Anchor == "" && filepath.Dir(item.Value) == "." {
			includes.Content[i] = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{word("path"), item, word("env_file"), word("/dev/null")}}
			changed = true
		}
	}
	return changed
}

// entry returns a mapping's key and value, or nils.
func entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i], mapping.Content[i+1]
		}
	}
	return nil, nil
}

// origin returns where the key at path, or else the longest part of the path, is written.
func (p *project) origin(path ...string) manifest.Origin {
	best, bestDepth := manifest.Origin{}, -1
	for _, file := range p.files {
		n, at, depth := file.root, manifest.Origin{File: file.name}, 0
		for _, name := range path {
			key, value := entry(n, name)
			if key == nil {
				break
			}
			n, at.Line, depth = value, key.Line, depth+1
		}
		if depth > bestDepth {
			best, bestDepth = at, depth
		}
	}
	return best
}
