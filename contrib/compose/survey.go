package compose

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/contrib/internal/input"
)

// survey goes through a project's files before compose-go does, which reads those that include and extends name by
// itself and expands them without limit. A file that is missing is left for compose-go to report.
type survey struct {
	*project
	// dir is the folder that paths start from, and env holds the variables.
	dir string
	env types.Mapping
	// including are the files that lead here.
	including []string
}

func (s survey) document(doc syntax) error {
	if err := input.CheckDecrypted(doc.name, doc.root); err != nil {
		return err
	}
	s.files = append(s.files, doc)
	s.including = append(slices.Clip(s.including), filepath.Clean(doc.name))
	if err := s.expand(doc.root); err != nil {
		return input.Error(doc.name, 0, err)
	}
	for _, item := range input.Items(input.Value(doc.root, "include")) {
		if err := s.include(doc.name, item); err != nil {
			return err
		}
	}
	for _, section := range []string{"services", "jobs"} {
		for key, config := range input.Entries(input.Value(doc.root, section)) {
			if s.names[key.Value] = true; len(s.names) > maxServices {
				return input.Error(doc.name, key.Line, errors.Errorf("the project is over the limit of %d services: split it", maxServices))
			}
			if err := s.service(syntax{doc.name, config}, section, s.files, map[*yaml.Node]bool{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// expand counts the text that variables add to a tree, by reference or, as in environment, by their bare name.
func (s survey) expand(n *yaml.Node) error {
	if n = input.Resolve(n); n.Kind == yaml.ScalarNode {
		s.words(n)
		return s.budget.Spend(len(s.env[n.Value]), 0)
	}
	for i := 0; i < len(n.Content) && s.budget.Err() == nil; i++ {
		// A variable is passed on, if it is set, by its name in a list, or as the source of a secret or a config.
		if n.Kind == yaml.SequenceNode || (i%2 == 1 && n.Content[i-1].Value == "environment") {
			s.variables.telling[input.Resolve(n.Content[i]).Value] = true
		}
		_ = s.expand(n.Content[i])
	}
	return s.budget.Err()
}

// words returns a scalar, or those of a list, with their variables filled in.
func (s survey) words(n *yaml.Node) (words []string) {
	quiet := s.variables
	quiet.warn = func(string) {}
	for _, item := range input.Items(n) {
		if item = input.Resolve(item); item.Kind == yaml.ScalarNode {
			if word, err := quiet.substitute(item.Value, s.env.Resolve); err == nil {
				words = append(words, word)
			}
		}
	}
	return words
}

func (s survey) include(from string, item *yaml.Node) error {
	paths := s.words(cmp.Or(input.Value(item, "path"), item))
	if len(paths) == 0 {
		return nil
	}
	inner := s
	inner.dir, inner.env = filepath.Dir(resolve(s.dir, paths[0])), types.Mapping{}
	for _, dir := range s.words(input.Value(item, "project_directory")) {
		inner.dir = resolve(s.dir, dir)
	}
	envFiles := s.words(input.Value(item, "env_file"))
	for i, name := range envFiles {
		envFiles[i] = resolve(s.dir, name)
	}
	if len(envFiles) == 0 {
		envFiles = []string{filepath.Join(inner.dir, ".env")}
	}
	noting := s.variables
	noting.blank = s.blank
	for _, name := range envFiles {
		if err := noting.readOptional(name, inner.env, s.env); err != nil {
			return err
		}
	}
	for name := range inner.env {
		s.variables.telling[name] = true
	}
	// Each included file gets a copy of the variables.
	const variableBytes = 64
	if err := s.budget.Spend(len(s.env)*variableBytes, 0); err != nil {
		return input.Error(from, item.Line, err)
	}
	maps.Copy(inner.env, s.env)
	for _, name := range paths {
		if name = resolve(s.dir, name); slices.Contains(s.including, name) {
			return input.Error(from, item.Line, errors.Errorf("including %s makes a cycle: remove it from include", name))
		}
		docs, err := s.documents(name)
		for i := 0; i < len(docs) && err == nil; i++ {
			err = inner.document(docs[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s survey) documents(name string) ([]syntax, error) {
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, input.Error(name, 0, errors.New("this is not a regular file: name a Compose file"))
	}
	_, docs, err := readDocuments(name, s.budget)
	return docs, err
}

// service counts a service's ports, and a copy of each service in scope that it extends.
func (s survey) service(config syntax, section string, scope []syntax, seen map[*yaml.Node]bool) error {
	if seen[config.root] {
		return nil
	}
	seen[config.root] = true
	if err := checkNumbers(config); err != nil {
		return err
	}
	for _, key := range []string{"ports", "expose"} {
		list := input.Value(config.root, key)
		for _, text := range s.words(list) {
			ports, _ := types.ParsePortConfig(text)
			if err := s.budget.Spend(0, len(ports)*portValues); err != nil {
				return input.Error(config.name, list.Line, errors.Wrapf(err, "each port counts as %d values", portValues))
			}
		}
	}
	extends := input.Value(config.root, "extends")
	names := s.words(cmp.Or(input.Value(extends, "service"), extends))
	if len(names) != 1 {
		return nil
	}
	if files := s.words(input.Value(extends, "file")); len(files) == 1 {
		name := resolve(s.dir, files[0])
		if scope = s.extended[name]; scope == nil {
			var err error
			if scope, err = s.documents(name); err != nil {
				return err
			}
			s.extended[name] = scope
		}
		s.dir = filepath.Dir(name)
	}
	for _, doc := range scope {
		base := input.Value(input.Value(doc.root, section), names[0])
		if base == nil {
			continue
		}
		if err := cmp.Or(s.budget.Copy(base), s.expand(base)); err != nil {
			return input.Error(config.name, extends.Line, err)
		}
		if err := s.service(syntax{doc.name, base}, section, scope, seen); err != nil {
			return err
		}
	}
	return nil
}

// checkNumbers refuses text that YAML takes for a number or a date, and that would so reach the container changed,
// as 1.10 does as 1.1 and 022 as 18.
func checkNumbers(config syntax) error {
	for _, section := range []string{"environment", "labels", "annotations"} {
		for key, n := range input.Entries(input.Value(config.root, section)) {
			if n.Style != 0 || (n.Tag != "!!int" && n.Tag != "!!float" && n.Tag != "!!timestamp") {
				continue
			}
			var value any
			if n.Decode(&value) == nil && fmt.Sprint(value) != n.Value {
				return input.Error(config.name, n.Line, errors.Errorf(
					"%s: %.100q is read as a number or a date, which changes it: put the value in quotes", section, key.Value))
			}
		}
	}
	return nil
}
