package spring

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/configfile"
)

const maxProfiles = 256

var (
	profileName  = regexp.MustCompile(`^[\pL\pN_.+@-]+$`)
	profileToken = regexp.MustCompile(`[()&|!]|[^()&|!\s]+`)
)

// activeProfiles returns the profiles, weakest first.
func activeProfiles(s *environment) []string {
	var active []string
	profiles := s.key("spring", "profiles")
	var add func(from key)
	add = func(from key) {
		for _, name := range from.list() {
			switch {
			case !profileName.MatchString(name):
				from.fail("%.64q is not the name of a profile", name)
			case len(active) == maxProfiles:
				from.fail("more than %d profiles are active", maxProfiles)
			case !slices.Contains(active, name):
				active = append(active, name)
				add(profiles.at("group").entry(name))
			}
		}
	}
	add(profiles.at("include"))
	add(profiles.at("active"))
	if len(active) == 0 {
		add(profiles.at("default"))
	}
	if len(active) == 0 {
		active = []string{"default"}
		add(profiles.at("group", "default"))
	}
	return active
}

// gate holds the conditions on which a document applies.
type gate struct{ profiles, oldProfiles, platform key }

func gateOf(document *node) gate {
	spring := key{node: document}.at("spring")
	activate := spring.at("config", "activate")
	return gate{activate.at("on-profile"), spring.at("profiles"), activate.at("on-cloud-platform")}
}

func (g gate) exists() bool {
	return len(g.profiles.node.items())+len(g.oldProfiles.node.items())+len(g.platform.node.items()) > 0
}

// open reports whether the document applies. Placeholders and mistakes go to s.
func (g gate) open(active []string, s *environment) bool {
	g.profiles.env, g.oldProfiles.env, g.platform.env = s, s, s
	for _, platform := range g.platform.split(g.platform.node.items()) {
		if !strings.EqualFold(platform, "kubernetes") {
			g.platform.warn("only kubernetes is detected, so this document is skipped")
			return false
		} else if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
			return false
		}
	}
	return matchesAny(g.profiles, active, false) && matchesAny(g.oldProfiles, active, true)
}

// matchesAny reports whether one of k's expressions holds, or it has none.
// Before Boot 2.4, the negated entries of the list had to hold all at once.
func matchesAny(k key, active []string, allNegations bool) bool {
	var results []bool
	for _, text := range k.split(k.node.items()) {
		e := expression{tokens: profileToken.FindAllString(text, -1), active: active}
		holds := e.terms(0)
		if e.malformed || len(e.tokens) > 0 {
			k.fail("%.64q is not a profile expression; to mix & and |, use parentheses", text)
		}
		if !allNegations || text[0] != '!' || strings.ContainsAny(text, "&|(") {
			results = append(results, holds)
		} else if !holds {
			return false
		}
	}
	return len(results) == 0 || slices.Contains(results, true)
}

// expression evaluates a profile expression such as "prod & !(eu | us)".
type expression struct {
	tokens, active []string
	malformed      bool
}

func (e *expression) take(token string) bool {
	if len(e.tokens) == 0 || e.tokens[0] != token {
		return false
	}
	e.tokens = e.tokens[1:]
	return true
}

func (e *expression) terms(depth int) bool {
	holds := e.term(depth)
	if len(e.tokens) > 0 && e.tokens[0] == "&" {
		for e.take("&") {
			holds = e.term(depth) && holds
		}
		return holds
	}
	for e.take("|") {
		holds = e.term(depth) || holds
	}
	return holds
}

func (e *expression) term(depth int) bool {
	switch {
	case len(e.tokens) == 0 || depth > configfile.MaxDepth || strings.ContainsAny(e.tokens[0], ")&|"):
		e.malformed = true
		return false
	case e.take("!"):
		return !e.term(depth + 1)
	case e.take("("):
		holds := e.terms(depth + 1)
		e.malformed = !e.take(")") || e.malformed
		return holds
	}
	name := e.tokens[0]
	e.tokens = e.tokens[1:]
	return slices.Contains(e.active, name)
}
