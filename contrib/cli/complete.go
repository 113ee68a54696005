package cli

import (
	"context"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
)

// completionTime is how long a shell may be kept waiting.
const completionTime = 10 * time.Second

// lister returns the words that may follow args.
type lister func(s *session, args []string) ([]string, error)

// suggest makes a completion of a lister. A failure gives no suggestion, since a shell has nowhere to show it.
func (a *app) suggest(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		s := a.newSession(cmd, io.Discard)
		defer s.close()
		var cancel context.CancelFunc
		s.ctx, cancel = context.WithTimeout(s.ctx, completionTime)
		defer cancel()
		words, _ := list(s, args)
		return withPrefix(words, prefix), cobra.ShellCompDirectiveNoFileComp
	}
}

// complete completes the first argument from a lister, and the second with second unless that is nil.
func (a *app) complete(first lister, second cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		switch {
		case len(args) == 0:
			return a.suggest(first)(cmd, args, prefix)
		case len(args) == 1 && second != nil:
			return second(cmd, args, prefix)
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) completeSource(_ *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return withPrefix(a.sourceNames(), prefix), cobra.ShellCompDirectiveDefault
}

func withPrefix(words []string, prefix string) []string {
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, prefix) || word != oneLine(word) })
}

func each[T any](items []T, word func(T) string) []string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return words
}

func releaseNames(s *session, _ []string) ([]string, error) {
	client, key, err := s.open("")
	if err != nil {
		return nil, err
	}
	found, err := client.List(s.ctx, release.Query{Namespace: key.Namespace})
	return each(found, func(rev release.Summary) string { return rev.Name }), err
}

func backupNames(s *session, _ []string) ([]string, error) {
	found, err := s.listBackups(false)
	return each(found, func(b backup.Info) string { return b.Name }), err
}

func helmReleaseNames(s *session, _ []string) ([]string, error) {
	namespace, err := s.currentNamespace()
	if err != nil {
		return nil, err
	}
	records, err := s.listCore("secrets", namespace, "owner=helm")
	names := each(records, func(record metav1.PartialObjectMetadata) string { return record.Labels["name"] })
	slices.Sort(names)
	return slices.Compact(names), err
}

func revisionNumbers(s *session, args []string) ([]string, error) {
	client, key, err := s.open(append(args, s.release)[0])
	if err != nil {
		return nil, err
	}
	history, err := client.History(s.ctx, key)
	return each(history, func(rev release.Summary) string { return strconv.Itoa(rev.Revision) }), err
}

func contextNames(s *session, _ []string) ([]string, error) {
	file, err := s.loader.RawConfig()
	return slices.Sorted(maps.Keys(file.Contexts)), err
}

func namespaceNames(s *session, _ []string) ([]string, error) {
	namespaces, err := s.listCore("namespaces", "", "")
	return each(namespaces, func(ns metav1.PartialObjectMetadata) string { return ns.Name }), err
}

func (s *session) listCore(resource, namespace, selector string) ([]metav1.PartialObjectMetadata, error) {
	cluster, err := s.connect()
	if err != nil {
		return nil, err
	}
	list, err := cluster.Metadata().Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace).
		List(s.ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
