"""Where breakpoints pay, judged by what was sent before.

history → places → odds (from reuse_stats) → planner → placement
"""
