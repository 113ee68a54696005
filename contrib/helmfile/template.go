package helmfile

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/pkg/errors"

	"github.com/davit/davit/manifest"
)

// templates is what the templates of one call share.
type templates struct {
	// shared has, for each folder, the functions and the definitions in its files named _*.tpl.
	shared map[string]*template.Template
	// derived are the results of derivePassword, by its arguments.
	derived map[string]string
	depth   int
}

// render runs a template that starts at a line of a file. Its relative paths start from dir.
func (r *reader) render(dir string, at manifest.Origin, source string, data any) (document, error) {
	r.parent.At(at.File)
	// The comment makes the lines in the library's errors those of the file.
	source = "{{/*" + strings.Repeat("\n", at.Line-1) + "*/}}" + source
	t, err := r.parse(dir, at.File, source)
	out := &output{reader: r, starts: map[*byte]int{}, line: at.Line}
	if err == nil && t.Tree != nil {
		out.index(t.Root, source, new(position))
		err = t.Execute(out, data)
	}
	if err != nil {
		return document{}, r.templateError(manifest.Origin{File: at.File}, err)
	}
	return document{file: at.File, text: out.text.Bytes(), lines: append(out.lines, out.line)}, nil
}

// expand runs a template that is the value of a key.
func (r *reader) expand(dir string, source text, data any) (string, error) {
	if !strings.Contains(source.Value, "{{") {
		return source.Value, nil
	}
	out, err := r.tpl(dir, source.Value, data)
	return out, r.templateError(source.At, err)
}

// inline is the name of a template that is not a file.
const inline = "tpl"

func (r *reader) tpl(dir, source string, data any) (string, error) {
	t, err := r.parse(dir, inline, source)
	if err != nil || t.Tree == nil {
		return "", err
	}
	return r.include(t, inline, data)
}

// errTooDeep replaces the errors around it, of which there would be one for each level.
var errTooDeep = errors.Errorf("include and tpl are nested over the limit of %d levels", maxDepth)

func (r *reader) include(t *template.Template, name string, data any) (string, error) {
	if r.templates.depth >= maxDepth {
		return "", errTooDeep
	}
	r.templates.depth++
	defer func() { r.templates.depth-- }()
	out := &output{reader: r}
	err := out.check(0)
	if err == nil {
		err = t.ExecuteTemplate(out, name, data)
	}
	if errors.Is(err, errTooDeep) {
		err = errTooDeep
	}
	return out.text.String(), err
}

func (r *reader) parse(dir, name, source string) (*template.Template, error) {
	shared, err := r.sharedIn(dir)
	if err == nil {
		err = r.budget.Spend(len(source), 1)
	}
	if err != nil {
		return nil, err
	}
	t, err := shared.Clone()
	if err != nil {
		return nil, err
	}
	t.Option("missingkey=error").Funcs(template.FuncMap{"include": func(name string, data any) (string, error) { return r.include(t, name, data) }})
	return t.New(name).Parse(source)
}

func (r *reader) sharedIn(dir string) (*template.Template, error) {
	if t := r.templates.shared[dir]; t != nil {
		return t, nil
	}
	t := template.New("").Funcs(r.functions(dir))
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "_") && strings.HasSuffix(name, ".tpl") {
			file := filepath.Join(dir, name)
			content, err := r.text(file)
			if err == nil {
				_, err = t.New(file).Parse(string(content))
			}
			if err != nil {
				return nil, r.templateError(manifest.Origin{File: file}, err)
			}
		}
	}
	r.templates.shared[dir] = t
	return t, nil
}

// templateError words the library's error as a fault at a line. Without a line in at, that is the error's own.
func (r *reader) templateError(at manifest.Origin, err error) error {
	if err == nil || r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	name := at.File
	if at.Line > 0 {
		name = inline
	}
	parts := regexp.MustCompile(`(?s)^template: ` + regexp.QuoteMeta(name) + `:(\d+)(?::\d+)?: (?:executing ".*?" )?(.*)`).FindStringSubmatch(err.Error())
	if parts == nil {
		return placed(at, err)
	}
	if at.Line == 0 {
		at.Line, _ = strconv.Atoi(parts[1])
	}
	return fault(at, "%.2000s", parts[2])
}

// output takes what a template writes, within the limits, and notes which line of the file gave each line.
type output struct {
	reader *reader
	text   bytes.Buffer
	// starts has the line of each piece of plain text. A template writes those as they are in its tree, so their
	// address tells them from what an action has made. It is nil if no lines are wanted.
	starts map[*byte]int
	lines  []int
	// line is where the template is, and begun says that the last line of the text has its entry in lines.
	line  int
	begun bool
}

// position is how far a template's source has been counted.
type position struct{ offset, breaks int }

func (o *output) index(list *parse.ListNode, source string, at *position) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch *parse.BranchNode
		switch node := node.(type) {
		case *parse.TextNode:
			if offset := int(node.Pos); len(node.Text) > 0 && offset >= at.offset && offset <= len(source) {
				*at = position{offset, at.breaks + strings.Count(source[at.offset:offset], "\n")}
				o.starts[&node.Text[0]] = at.breaks + 1
			}
		case *parse.IfNode:
			branch = &node.BranchNode
		case *parse.RangeNode:
			branch = &node.BranchNode
		case *parse.WithNode:
			branch = &node.BranchNode
		}
		if branch != nil {
			o.index(branch.List, source, at)
			o.index(branch.ElseList, source, at)
		}
	}
}

func (o *output) check(size int) error {
	switch {
	case o.reader.ctx.Err() != nil:
		return context.Cause(o.reader.ctx)
	case o.text.Len()+size > maxFileBytes:
		return errors.Errorf("the template's output is over the limit of %d MiB", maxFileBytes>>20)
	}
	return o.reader.budget.Spend(size, 1)
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.check(len(p)); err != nil || len(p) == 0 {
		return 0, err
	}
	if o.starts == nil {
		return o.text.Write(p)
	}
	line, isPlain := o.starts[&p[0]]
	if isPlain {
		o.line = line
	}
	for _, c := range p {
		if !o.begun && c != ' ' {
			o.lines, o.begun = append(o.lines, o.line), true
		}
		if c == '\n' {
			if o.begun = false; isPlain {
				o.line++
			}
		}
	}
	return o.text.Write(p)
}
