package helm

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"

	"github.com/davit/davit/contrib/internal/hide"
	"github.com/davit/davit/manifest"
)

// shortened leaves out the middle of a long chain of calls, each of which the engine's errors name.
func shortened(message string) string {
	const kept, worthIt = 2, 12
	calls := regexp.MustCompile(`error calling (include|tpl):`).FindAllStringIndex(message, -1)
	if len(calls) <= worthIt {
		return message
	}
	message = fmt.Sprintf("%s\n(%d more calls)\n%s", message[:calls[kept-1][1]], len(calls)-2*kept, strings.TrimSpace(message[calls[len(calls)-kept-1][1]:]))
	message = strings.ReplaceAll(message, ": template: ", ":\ntemplate: ")
	return regexp.MustCompile(`rendering template has a nested reference name: (.*): unable to execute template`).
		ReplaceAllString(message, `template "$1" includes itself, over the limit of 1000 levels`)
}

// withoutValues hides the text that tpl was given and the user's strings, both of which the engine's errors quote.
func withoutValues(message string, c *chart.Chart, given manifest.Values) string {
	message = regexp.MustCompile(`(tpl function execution for|cannot parse template) "(\\.|[^"\\])*"`).
		ReplaceAllString(message, `$1 "`+hide.Mask+`"`)
	given, _ = plain(given) // it has passed once
	secrets := slices.DeleteFunc(hide.Strings(given), func(text string) bool { return mentions(c, text) })
	return hide.Texts(message, secrets, strconv.Quote)
}

// mentions reports whether text is in a template or its path, so that it is no secret and may be part of the message.
func mentions(c *chart.Chart, text string) bool {
	return slices.ContainsFunc(c.Templates, func(f *common.File) bool {
		return strings.Contains(path.Join(c.ChartFullPath(), f.Name), text) || bytes.Contains(f.Data, []byte(text))
	}) || slices.ContainsFunc(c.Dependencies(), func(sub *chart.Chart) bool { return mentions(sub, text) })
}
