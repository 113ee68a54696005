package timoni

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"cuelang.org/go/cue"
	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/cuecontext"
	"cuelang.org/go/cue/literal"
	"cuelang.org/go/cue/load"
	"cuelang.org/go/cue/parser"
	"cuelang.org/go/encoding/yaml"
	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/child"
	"github.com/davit/davit/contrib/internal/oci"
	"github.com/davit/davit/manifest"
)

func bundling() child.Job[bundleRequest, []instance, child.Nothing, child.Nothing] {
	return child.Job[bundleRequest, []instance, child.Nothing, child.Nothing]{Name: "davit: evaluating a bundle", Stack: cueStack, Do: evaluateBundle}
}

type bundleRequest struct {
	Files     []cueFile
	Variables []string
}

type instance struct {
	At              manifest.Origin
	Name, Namespace string
	Module          moduleRef
	Values          manifest.Values
}

// moduleRef has no version for the latest.
type moduleRef struct{ URL, Version, Digest string }

func evaluateBundle(_ context.Context, req bundleRequest, p parent) (instances []instance, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = invalid(errors.New("CUE failed on the bundle: " + hideAll(fmt.Sprint(r))))
		}
	}()
	p.At(req.Files[0].Name)
	root, err := unify(req)
	if err == nil {
		instances, err = instancesOf(root, req.Files[0].Name)
	}
	if err != nil {
		return nil, invalid(describe(err, hideAll))
	}
	return instances, nil
}

// unify loads the files as one package, in the folder of the first, so that they can import from a cue.mod there.
func unify(req bundleRequest) (cue.Value, error) {
	dir, err := filepath.Abs(filepath.Dir(req.Files[0].Name))
	if err != nil {
		return cue.Value{}, err
	}
	variables := map[string]string{}
	for _, variable := range req.Variables {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	var names []string
	var unset []*manifest.Error
	overlay := map[string]load.Source{}
	for i, file := range req.Files {
		var syntax *ast.File
		if isCUE(file.Name) {
			syntax, err = parser.ParseFile(file.Name, file.Data, parser.ParseComments)
		} else {
			syntax, err = parseYAML(file)
		}
		if err != nil {
			return cue.Value{}, err
		}
		more, err := inject(syntax, variables)
		if unset = append(unset, more...); err != nil {
			return cue.Value{}, err
		}
		// In one package the files see each other's fields, whichever package they name.
		syntax.Decls = slices.DeleteFunc(syntax.Decls, func(d ast.Decl) bool { _, is := d.(*ast.Package); return is })
		syntax.Decls = slices.Insert(syntax.Decls, 0, ast.Decl(&ast.Package{Name: ast.NewIdent(mainPackage)}))
		names = append(names, filepath.Join(dir, fmt.Sprintf("davit.bundle.%06d.cue", i)))
		overlay[names[i]] = load.FromFile(syntax)
	}
	loaded := load.Instances(names, &load.Config{Dir: dir, Package: mainPackage, Overlay: overlay, AcceptLegacyModules: true, Registry: noRegistry{}, Env: []string{}})[0]
	if loaded.Err != nil {
		return cue.Value{}, loaded.Err
	}
	root := cuecontext.New().BuildInstance(loaded)
	if err := cmp.Or(root.Validate(), root.Err()); err != nil {
		return root, err
	}
	err = root.Validate(cue.Concrete(true))
	if err != nil && len(unset) > 0 {
		lines := []string{describe(err, hideAll).Error()}
		for _, fault := range unset[:min(len(unset), maxFaults)] {
			lines = append(lines, fault.Error())
		}
		err = errors.New(strings.Join(lines, "\n  "))
	}
	return root, err
}

// parseYAML returns the fields of all documents as one file, in which they unify.
func parseYAML(file cueFile) (*ast.File, error) {
	syntax := &ast.File{Filename: file.Name}
	for decoder := yaml.NewDecoder(file.Name, bytes.NewReader(file.Data)); ; {
		doc, err := decoder.Extract()
		if errors.Is(err, io.EOF) {
			return syntax, nil
		} else if err != nil {
			return nil, err
		}
		if fields, isMapping := doc.(*ast.StructLit); isMapping {
			syntax.Decls = append(syntax.Decls, fields.Elts...)
		}
	}
}

// inject replaces the value of each field that has the attribute @timoni(runtime:TYPE:NAME) by that variable. It returns
// those that are not set, which is a fault only if the field has no value of its own.
func inject(file *ast.File, variables map[string]string) (unset []*manifest.Error, err error) {
	replaced := map[ast.Node]ast.Node{}
	ast.Walk(file, func(node ast.Node) bool {
		field, isField := node.(*ast.Field)
		for i := 0; isField && err == nil && i < len(field.Attrs); i++ {
			key, body := field.Attrs[i].Split()
			if key != "timoni" {
				continue
			}
			at, parts := originAt(field.Pos()), strings.Split(body, ":")
			if len(parts) != 3 || parts[0] != "runtime" || !slices.Contains([]string{"string", "number", "bool"}, parts[1]) {
				err = faultAt(at, "the attribute @timoni(%.100s) is not supported: want @timoni(runtime:TYPE:NAME), with string, number or bool", body)
			} else if text, isSet := variables[parts[2]]; !isSet {
				unset = append(unset, faultAt(at, "the variable %s is not set", parts[2]))
			} else if value := literalOf(parts[1], text); value == nil {
				err = faultAt(at, "the variable %s is not a %s", parts[2], parts[1])
			} else {
				ast.SetPos(value, field.Value.Pos())
				replaced[field.Value] = value
				field.Value = value
			}
		}
		return err == nil
	}, nil)
	ast.Walk(file, nil, func(node ast.Node) { // the parser has pointed each reference at the value that it means
		if reference, ok := node.(*ast.Ident); ok && replaced[reference.Node] != nil {
			reference.Node = replaced[reference.Node]
		}
	})
	return unset, err
}

// literalOf returns text as a value of that type, or nil. Text never becomes an expression.
func literalOf(kind, text string) ast.Expr {
	switch {
	case kind == "string":
		return ast.NewString(text)
	case kind == "bool" && (text == "true" || text == "false"):
		return ast.NewBool(text == "true")
	case kind == "number" && literal.ParseNum(text, new(literal.NumInfo)) == nil:
		number, _ := parser.ParseExpr("", text)
		return number
	}
	return nil
}

func faultAt(at manifest.Origin, format string, args ...any) *manifest.Error {
	return &manifest.Error{Origin: at, Err: errors.Errorf(format, args...)}
}

// shape holds values to the format of a bundle, and keeps the first fault.
type shape struct{ err error }

func (s *shape) fail(v cue.Value, format string, args ...any) {
	if s.err == nil {
		s.err = faultAt(originAt(v.Pos()), format, args...)
	}
}

// fields returns a struct's labels in their order. Unless allowed is empty, it refuses any other.
func (s *shape) fields(v cue.Value, allowed ...string) (labels []string) {
	fields, err := v.Fields()
	if err != nil || v.IncompleteKind() != cue.StructKind {
		s.fail(v, "%s must be a struct", v.Path())
		return nil
	}
	for fields.Next() {
		label := fields.Selector().Unquoted()
		if labels = append(labels, label); len(allowed) > 0 && !slices.Contains(allowed, label) {
			s.fail(fields.Value(), "the key %.100q is not supported in %s", label, v.Path())
		}
	}
	return labels
}

func fieldOf(v cue.Value, label string) cue.Value { return v.LookupPath(cue.MakePath(cue.Str(label))) }

func (s *shape) required(v cue.Value, label string) cue.Value {
	if !fieldOf(v, label).Exists() {
		s.fail(v, "%s lacks the key %q", v.Path(), label)
	}
	return fieldOf(v, label)
}

// text returns a string, or "" for a value that does not exist.
func (s *shape) text(v cue.Value) string {
	text, err := v.String()
	if v.Exists() && (err != nil || text == "") {
		s.fail(v, "%s must be a string that is not empty", v.Path())
	}
	return text
}

func instancesOf(root cue.Value, firstFile string) (instances []instance, _ error) {
	var s shape
	if runtime := fieldOf(root, "runtime"); fieldOf(runtime, "apiVersion").Exists() {
		s.fail(runtime, `the key "runtime" is not supported: give its values in variables`)
	}
	bundle := fieldOf(root, "bundle")
	if !bundle.Exists() {
		return nil, cmp.Or(s.err, error(faultAt(manifest.Origin{File: firstFile}, `not a Timoni bundle: it lacks the key "bundle"`)))
	}
	s.fields(bundle, "apiVersion", "name", "instances")
	s.text(s.required(bundle, "name"))
	if version := s.required(bundle, "apiVersion"); s.text(version) != apiVersion {
		s.fail(version, "bundle.apiVersion must be %q", apiVersion)
	}
	all := s.required(bundle, "instances")
	for _, name := range s.fields(all) {
		v := fieldOf(all, name)
		s.fields(v, "module", "namespace", "values")
		next := instance{At: originAt(v.Pos()), Name: name, Module: s.module(s.required(v, "module")), Namespace: s.text(s.required(v, "namespace"))}
		if values := fieldOf(v, "values"); values.Exists() {
			s.fields(values)
			exported, err := export(values)
			next.Values, _ = exported.(manifest.Values)
			s.err = cmp.Or(s.err, err)
		}
		instances = append(instances, next)
	}
	return instances, s.err
}

func (s *shape) module(v cue.Value) moduleRef {
	s.fields(v, "url", "version", "digest")
	url := s.required(v, "url")
	m := moduleRef{URL: s.text(url), Version: s.text(fieldOf(v, "version")), Digest: s.text(fieldOf(v, "digest"))}
	if m.Version == latest {
		m.Version = ""
	}
	switch dir, local := strings.CutPrefix(m.URL, "file://"); {
	case local && !filepath.IsAbs(dir): // from the file that gives it
		m.URL = filepath.Join(filepath.Dir(url.Pos().Filename()), dir)
	case !local && !strings.HasPrefix(m.URL, oci.Scheme):
		s.fail(url, "%s must start with oci:// or file://", url.Path())
	}
	return m
}
