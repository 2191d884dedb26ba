"""Well-known incidents in real programs, and what a verdict must say to name the root of each."""

from incidents import mariadb, memcached, nginx, node, postgres, redis, tiers

INCIDENTS = {incident.name: incident
             for program in (redis, node, postgres, mariadb, memcached, nginx, tiers)
             for incident in program.INCIDENTS}
