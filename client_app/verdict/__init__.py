"""Does joining help this site? Its rival models, the choice among them, and how sure the answer is."""
