package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/warren/warren/topology"
)

func (a *app) graph(_ context.Context, p *topology.Plan) error {
	chart := mermaid(withoutInternals(p))
	return a.result(map[string]string{"mermaid": chart}, func(w io.Writer) { fmt.Fprint(w, chart) })
}

// mermaid draws exchanges as hexagons and queues as boxes. Dead letters take dotted lines.
func mermaid(p *topology.Plan) string {
	var nodes, edges strings.Builder
	ids := map[[2]string]string{}
	node := func(shape, name, detail string) string {
		key := [2]string{shape, name}
		if ids[key] == "" {
			ids[key] = fmt.Sprint("n", len(ids))
			fmt.Fprintf(&nodes, "  %s"+shape+"\n", ids[key], label(name+detail))
		}
		return ids[key]
	}
	const hexagon, box = "{{%s}}", "[%s]"
	exchange := func(name string) string { return node(hexagon, cmp.Or(name, topology.DefaultExchangeName), "") }
	edge := func(from, arrow, text, to string) {
		if text != "" {
			arrow += "|" + label(text) + "|"
		}
		fmt.Fprintf(&edges, "  %s %s %s\n", from, arrow, to)
	}

	for _, e := range p.Exchanges {
		if e.Role != topology.RoleDeadLetter { // a line goes straight to the dead-letter queue
			node(hexagon, e.Name, " ("+string(e.Type)+")")
		}
	}
	for _, b := range p.Bindings {
		switch {
		case b.Role == topology.RoleDeadLetter:
		case b.Queue != "":
			edge(exchange(b.Exchange), "-->", b.RoutingKey, node(box, b.Queue, ""))
		default:
			edge(exchange(b.Exchange), "-->", b.RoutingKey, exchange(b.ToExchange))
		}
	}
	for _, q := range p.Queues {
		switch from, to := node(box, q.Name, ""), q.DeadLetter; {
		case to == nil:
		case to.Queue != "":
			edge(from, "-.->", "dead letters", node(box, to.Queue, ""))
		default:
			edge(from, "-.->", strings.TrimSpace("dead letters "+to.RoutingKey), exchange(to.Exchange))
		}
	}
	return "flowchart LR\n" + nodes.String() + edges.String()
}

var markup = regexp.MustCompile(`[^\pL\pN .()/_-]|\b_|_\b`)

// label quotes text, with an entity for whatever Mermaid could take for syntax,
// Markdown or HTML.
func label(text string) string {
	return `"` + markup.ReplaceAllStringFunc(line(text), func(c string) string { return fmt.Sprintf("#%d;", []rune(c)[0]) }) + `"`
}
